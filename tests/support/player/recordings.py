"""Replays the agent messages of a .demo file, whatever the actions."""

from pathlib import Path

from google.protobuf.internal.decoder import _DecodeVarint32

from .scenes import Body


def read_demo(path, classes):
    """The brain parameters and the agent messages. `classes` has the message classes by their full names."""
    data = Path(path).read_bytes()

    def read(kind, start):
        length, start = _DecodeVarint32(data, start)
        return classes[f"communicator_objects.{kind}"].FromString(data[start : start + length]), start + length

    meta, _ = read("DemonstrationMetaProto", 0)
    parameters, position = read("BrainParametersProto", 33)
    records = []
    while len(records) < meta.number_steps and position < len(data):
        pair, position = read("AgentInfoActionPairProto", position)
        records.append(pair.agent_info)
    return parameters, records


class Replayer(Body):
    """Plays the recorded episodes in turn, round and round. The last one is interrupted where the file ends."""

    def __init__(self, game):
        self.parameters, records = read_demo(game.knobs.demo, game.classes)
        super().__init__(game, 0, name=self.parameters.brain_name.partition("?")[0])
        if not records[-1].done:
            records.append(type(records[-1]).FromString(records[-1].SerializeToString()))
            records[-1].done = records[-1].max_step_reached = True
            records[-1].reward = 0
        ends = [index + 1 for index, record in enumerate(records) if record.done]
        episodes = [records[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        self.episodes = [episode for episode in episodes if len(episode) > 1]
        self.turn = 0
        sizes = tuple(self.parameters.vector_action_size_deprecated)
        self.branches, self.continuous = (sizes, 0)
        if self.parameters.vector_action_space_type_deprecated:
            self.branches, self.continuous = ((), sizes[0])

    @property
    def record(self):
        return self.episode[self.steps]

    def begin(self):
        self.episode = self.episodes[self.turn % len(self.episodes)]

    def forbidden(self):
        return self.record.action_mask

    def act(self, discrete, continuous):
        self.reward, self.done = self.record.reward, self.record.done
        self.turn += self.done
