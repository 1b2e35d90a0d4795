"""A policy as one torch module with Unity's inputs and outputs, in the plain arithmetic that every importer knows."""

import torch
from torch import Tensor, nn

from agents.policy import Decision, Policy, allowed_only
from brains.specs import BrainSpec, Sensor
from trainer.export.drawing import Drawing
from trainer.export.versions import depends_on_engine, uses_barracuda


class UnityModule(nn.Module):
    """Takes and returns tensors in the order of `inputs` and `outputs`, which give each one's shape for one agent.

    `spec` is the policy's, with what is known of the game that will run the model.

    A memory holds the previous action, and a model cannot know which of its outputs Unity read. So one that draws
    carries two memories side by side: that of its best play, and that of its drawn play.
    """

    def __init__(self, policy: Policy, spec: BrainSpec, temperature: float = 1.0) -> None:
        super().__init__()
        self.policy = policy.copy()
        self.network = self.policy.network  # so that torch finds the weights
        self.spec, self.drawing = spec, Drawing(spec.actions, policy.temperature, temperature)
        self.memory_size = policy.exported_memory_size * (2 if self.drawing.kinds else 1)
        self.inputs = {f"obs_{index}": sensor.shape for index, sensor in enumerate(self.spec.sensors)}
        self.outputs: dict[str, tuple[int, ...]] = {}
        for kind, width in (("continuous", len(spec.actions.ranges)), ("discrete", len(spec.actions.branches))):
            if width:
                self.outputs[f"{kind}_actions"] = (width,)
                if kind in self.drawing.kinds or (self.drawing.kinds and self.memory_size):
                    self.outputs[f"deterministic_{kind}_actions"] = (width,)
        if spec.actions.branches:
            self.inputs["action_masks"] = (sum(spec.actions.branches),)
        if self.memory_size:
            self.inputs["recurrent_in"] = self.outputs["recurrent_out"] = (1, self.memory_size)
        self.eval()

    @torch.no_grad()
    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        sensors = [self._as_trained(sensor, given[f"obs_{index}"]) for index, sensor in enumerate(self.spec.sensors)]
        masks, size = given.get("action_masks"), self.policy.exported_memory_size
        memory = given["recurrent_in"].reshape(-1, self.memory_size) if size else None
        has_two = memory is not None and self.memory_size > size
        decision = self.policy.decide(sensors, masks, memory[:, :size] if memory is not None and has_two else memory)
        best, after = self._play(decision, masks, draws=False)
        drawn = best
        if memory is not None and has_two:
            drawn, other = self._play(self.policy.decide(sensors, masks, memory[:, size:]), masks, draws=True)
            after += other
        elif self.drawing.kinds:
            drawn, _ = self._play(decision, masks, draws=True)
        outputs = drawn | {f"deterministic_{name}": actions for name, actions in best.items()}
        if after:
            joined = torch.cat(after, dim=1) if has_two else after[0]
            outputs["recurrent_out"] = joined.reshape(-1, 1, self.memory_size)
        return tuple(outputs[name] for name in self.outputs)

    def _play(self, decision: Decision, masks: Tensor | None, draws: bool) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The actions by their output's name, and the memory after them if there is one."""
        (scores, continuous, memory), actions, choices = decision, {}, []
        if continuous is not None:
            continuous = actions["continuous_actions"] = self.drawing.continuous(continuous) if draws else continuous
        if scores is not None and masks is not None:
            if draws and "discrete" in self.drawing.kinds:
                choices = self.drawing.choices(scores, masks)
            else:
                allowed = allowed_only(scores, masks)
                choices = [allowed[:, span].argmax(1, True) for span in self.spec.actions.spans]
            actions["discrete_actions"] = torch.cat(choices, dim=1)
        return actions, [] if memory is None else [self.policy.remember(memory, choices, continuous)]

    def _as_trained(self, sensor: Sensor, values: Tensor) -> Tensor:
        """What Unity feeds, [N, *shape], as the network saw it in training."""
        if sensor.kind == "camera" and not sensor.floats:
            return (values * (sensor.white * sensor.gain) + 0.5).floor().clamp(0, 255) / sensor.white
        if depends_on_engine(sensor) and uses_barracuda(self.spec.ml_agents):
            # ML-Agents 2.x writes row after row into a tensor that Barracuda reads column after column.
            return values.transpose(1, 2).reshape(-1, *sensor.shape)
        return values
