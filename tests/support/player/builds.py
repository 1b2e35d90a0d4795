"""The test's side of the stand-in: writes a build, and reads what its launches noted."""

import json
import shlex
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .knobs import Knobs
from .scenes import SCENES


def make_build(folder, scene="pair", name="Game", **knobs):
    """Write a build into `folder` and return its executable, which mlagents-learn can launch too."""
    # The player gets the descriptors as a file, so that it starts without importing numpy or the trainer.
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    from brains.envs.unity.library import Message, messages
    from brains.envs.unity.protocols import Api4Message

    assert scene in SCENES, f"the scenes are {list(SCENES)}"
    settings = Knobs(scene, **{"version": "API-4" if scene == "api4" else "1.5.0", **knobs})
    data = Path(folder).absolute() / f"{name}_Data"
    (data / "tally").mkdir(parents=True, exist_ok=True)
    (data / "knobs.json").write_text(json.dumps(asdict(settings), default=str))

    files = [Message.DESCRIPTOR.file, Api4Message.DESCRIPTOR.file]
    files += [messages(stem).DESCRIPTOR for stem in ("demonstration_meta", "agent_info_action_pair")]
    for file in files:
        files += [dependency for dependency in file.dependencies if dependency not in files]
    descriptors = FileDescriptorSet()
    for file in files:
        file.CopyToProto(descriptors.file.add())
    (data / "messages.pb").write_bytes(descriptors.SerializeToString())

    script = data / "run.py"
    home = str(Path(__file__).parents[1])
    script.write_text(f"import sys\nsys.path.insert(0, {home!a})\nfrom player.main import main\nmain(__file__)\n")
    if sys.platform == "win32":
        build = data.with_name(f"{name}.bat")
        build.write_text(f'@"{sys.executable}" -I "{script}" %*\n')
    else:
        build = data.with_name(f"{name}.x86_64")
        build.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", str(script)])} "$@"\n')
        build.chmod(0o755)
    return build


@dataclass
class Launch:
    """What one run of the player saw. Today's protocol is reset once on opening, so its first episode is empty."""

    pid: int
    arguments: list
    port: int
    seed: int | None = None
    num_areas: int | None = None
    # Per reset, {behaviour: {body: [the return of each finished episode]}}.
    episodes: list = field(default_factory=list)
    # Per reset, {behaviour: {body: the return so far of its unfinished episode}}.
    cut: list = field(default_factory=list)
    ordinary: dict = field(default_factory=dict)  # by behaviour, the returns of the episodes that no reset disturbed
    masked_actions: int = 0
    missing_actions: int = 0  # decisions that got no action, and played zeros
    engine: list = field(default_factory=list)  # (setting, value), in order; API-4 has ("is_training", flag)
    parameters: list = field(default_factory=list)  # (name, value or [kind, seed, values]), in order
    steps: int | None = None  # known once it has ended by itself
    told_to_quit: bool = False

    def returns(self, behaviour):
        """Those of all finished episodes."""
        return [value for reset in self.episodes for own in reset.get(behaviour, {}).values() for value in own]


def read_tally(build):
    """Every launch of a build, oldest first."""
    launches = []
    for path in sorted(Path(build).with_name(f"{Path(build).stem}_Data").glob("tally/*.jsonl")):
        events = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
        if not events:
            continue
        launch = Launch(*events[0][1:])
        launches.append(launch)
        for kind, *values in events[1:]:
            if kind == "reset":
                launch.episodes.append({})
                launch.cut.append({})
            elif kind == "life":
                behaviour, body, value = values
                launch.episodes[-1].setdefault(behaviour, {}).setdefault(body, []).append(value)
            elif kind == "ordinary":
                launch.ordinary.setdefault(values[0], []).append(values[1])
            elif kind == "cut":
                behaviour, body, value = values
                launch.cut[-1].setdefault(behaviour, {})[body] = value
            elif kind in ("engine", "parameters"):
                getattr(launch, kind).append(tuple(values))
            elif kind in ("masked_actions", "missing_actions"):
                setattr(launch, kind, getattr(launch, kind) + 1)
            else:
                setattr(launch, kind, values[0])
    return launches
