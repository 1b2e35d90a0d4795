"""A policy as one torch module with Unity's inputs and outputs, in the plain arithmetic that every importer knows."""

import torch
from torch import Tensor, nn

from agents.policy import Policy, allowed_only


class UnityModule(nn.Module):
    """Takes and returns tensors in the order of `inputs` and `outputs`, which give each one's shape for one body."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy.copy()
        self.network = self.policy.network  # so that torch finds the weights
        self.spec, self.memory_size = policy.spec, policy.exported_memory_size
        self.inputs = {f"obs_{index}": sensor.shape for index, sensor in enumerate(self.spec.sensors)}
        self.outputs: dict[str, tuple[int, ...]] = {}
        actions = self.spec.actions
        if actions.ranges:
            self.outputs["continuous_actions"] = (len(actions.ranges),)
        if actions.branches:
            self.inputs["action_masks"] = (sum(actions.branches),)
            self.outputs["discrete_actions"] = (len(actions.branches),)
        if self.memory_size:
            self.inputs["recurrent_in"] = self.outputs["recurrent_out"] = (1, self.memory_size)
        self.eval()

    @torch.no_grad()
    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, seen = dict(zip(self.inputs, tensors, strict=True)), list(zip(self.spec.sensors, tensors, strict=False))
        # Training saw a camera as bytes.
        sensors = [(x * s.white + 0.5).floor().clamp(0, 255) / s.white if s.kind == "camera" else x for s, x in seen]
        masks = given.get("action_masks")
        memory = given["recurrent_in"].reshape(-1, self.memory_size) if self.memory_size else None
        scores, continuous, next_memory = self.policy.decide(sensors, masks, memory)

        outputs = [] if continuous is None else [continuous]
        if scores is not None and masks is not None:
            allowed = allowed_only(scores, masks)
            outputs.append(torch.cat([allowed[:, span].argmax(1, True) for span in self.spec.actions.spans], dim=1))
        if memory is not None and next_memory is not None:
            # Unity runs a finished agent once on zeros, and may hand what comes out to its next life.
            rows = torch.cat([memory, *(x.reshape(-1, sensor.size) for sensor, x in seen if sensor.size)], dim=1)
            alive = (rows.abs().amax(dim=1, keepdim=True) > 0).float()
            outputs.append((next_memory * alive).reshape(-1, 1, self.memory_size))
        return tuple(outputs)
