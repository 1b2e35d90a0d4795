"""A policy as one torch module with Unity's inputs and outputs, in the plain arithmetic that every importer knows."""

import torch
from torch import Tensor, nn

from agents.policy import Policy, allowed_only
from brains.specs import BrainSpec, Sensor
from trainer.export.versions import depends_on_engine, uses_barracuda


class UnityModule(nn.Module):
    """Takes and returns tensors in the order of `inputs` and `outputs`, which give each one's shape for one agent.

    `spec` is the policy's, with what is known of the game that will run the model.
    """

    def __init__(self, policy: Policy, spec: BrainSpec) -> None:
        super().__init__()
        self.policy = policy.copy()
        self.network = self.policy.network  # so that torch finds the weights
        self.spec, self.memory_size = spec, policy.exported_memory_size
        self.inputs = {f"obs_{index}": sensor.shape for index, sensor in enumerate(self.spec.sensors)}
        self.outputs: dict[str, tuple[int, ...]] = {}
        actions = self.spec.actions
        if actions.ranges:
            self.outputs["continuous_actions"] = (len(actions.ranges),)
        if actions.branches:
            self.inputs["action_masks"] = (sum(actions.branches),)
            self.outputs["discrete_actions"] = (len(actions.branches),)
            if policy.temperature:
                self.outputs["deterministic_discrete_actions"] = (len(actions.branches),)
        if self.memory_size:
            self.inputs["recurrent_in"] = self.outputs["recurrent_out"] = (1, self.memory_size)
        self.eval()

    @torch.no_grad()
    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        sensors = [self._as_trained(sensor, given[f"obs_{index}"]) for index, sensor in enumerate(self.spec.sensors)]
        masks = given.get("action_masks")
        memory = given["recurrent_in"].reshape(-1, self.memory_size) if self.memory_size else None
        scores, continuous, next_memory = self.policy.decide(sensors, masks, memory)

        outputs = [] if continuous is None else [continuous]
        if scores is not None and masks is not None:
            allowed, spans = allowed_only(scores, masks), self.spec.actions.spans
            if self.policy.temperature:
                logits = allowed_only(scores * (1 / self.policy.temperature), masks)
                outputs.append(torch.cat([logits[:, span].softmax(1).multinomial(1) for span in spans], dim=1))
            outputs.append(torch.cat([allowed[:, span].argmax(1, True) for span in spans], dim=1))
        if memory is not None and next_memory is not None:
            outputs.append(next_memory.reshape(-1, 1, self.memory_size))
        return tuple(outputs)

    def _as_trained(self, sensor: Sensor, values: Tensor) -> Tensor:
        """What Unity feeds, [N, *shape], as the network saw it in training."""
        if sensor.kind == "camera" and not sensor.floats:
            return (values * (sensor.white * sensor.gain) + 0.5).floor().clamp(0, 255) / sensor.white
        if depends_on_engine(sensor) and uses_barracuda(self.spec.ml_agents):
            # ML-Agents 2.x writes row after row into a tensor that Barracuda reads column after column.
            return values.transpose(1, 2).reshape(-1, *sensor.shape)
        return values
