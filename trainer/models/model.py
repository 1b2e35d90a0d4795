"""What an ONNX file takes and gives, by the names that ML-Agents uses, and whether it fits a behaviour.

Version 3 of that contract, since ML-Agents 2.0, has an input `obs_N` for each sensor and gives choices. Version 2 has
all vectors in one input, numbers its images apart, and gives the log-probabilities of the choices.
"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brains.changes import SpecChange
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor

METADATA_KEY = "multibrain-trainer"
_VECTORS = "vector_observation"
_SENSOR_INPUT = re.compile(rf"{_VECTORS}|(obs|visual_observation)_\d{{1,4}}")
_OTHER_INPUTS = "action_masks", "recurrent_in", "epsilon"


class Origin(NamedTuple):
    """What our own files say of themselves, as Unity's contract has no place for it."""

    spec: BrainSpec
    barracuda: bool  # it takes buffer sensors as ML-Agents 2.x writes them

    def to_text(self) -> str:
        return json.dumps({"spec": self.spec.to_dict(), "barracuda": self.barracuda})

    @classmethod
    def from_text(cls, text: str) -> "Origin":
        data = json.loads(text)
        return cls(BrainSpec.from_dict(data["spec"]), bool(data["barracuda"]))


class Model:
    """An ONNX file that has been read and checked. With `data`, those bytes stand for the file at `path`."""

    def __init__(self, path: str | Path, data: bytes | None = None) -> None:
        self.path = path = Path(path)
        if path.suffix.lower() in (".nn", ".sentis"):
            raise UserError(
                f"{path} is in a format of Unity's own, which only Unity runs. Give the .onnx file that it was made "
                "from. mlagents-learn writes one since ML-Agents 1.6, and before that if tf2onnx is installed."
            )
        from trainer.models.runtime import Graph, read_file

        self.data = read_file(path) if data is None else data
        self.graph = Graph(self.data, str(path))
        self._check_names()
        try:
            text = self.graph.metadata.get(METADATA_KEY)
            self.origin = Origin.from_text(text) if text else None
            self._read_constants()
        except UserError:
            raise
        except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Copy or export it again.") from error

    def _check_names(self) -> None:
        inputs, outputs = self.graph.inputs, set(self.graph.outputs)
        if "version_number" not in outputs or not outputs & {"discrete_actions", "continuous_actions", "action"}:
            raise UserError(
                f"{self.path} is no model for ML-Agents, which has the outputs version_number and discrete_actions or "
                f"continuous_actions. It has {sorted(outputs)}."
            )
        if unknown := [name for name in inputs if name not in _OTHER_INPUTS and not _SENSOR_INPUT.fullmatch(name)]:
            raise UserError(
                f"{self.path} takes the input {unknown[0]!r}, which is no sensor, mask or memory of ML-Agents. "
                "A model with a memory must come from ML-Agents 1.8 or later."
            )
        if not inputs or not all(inputs.values()) or ("recurrent_in" in inputs) != ("recurrent_out" in outputs):
            raise UserError(f"{self.path} declares its inputs or its memory only in part. Export it again.")

    def _read_constants(self) -> None:
        """The constants are outputs of the model, so it is run once, on zeros."""
        shapes = {name: [1 if size is None else size for size in shape] for name, shape in self.graph.inputs.items()}
        feed = {name: np.full(shape, name == "action_masks", np.float32) for name, shape in shapes.items()}
        found = {key: np.ravel(value) for key, value in self.graph.start(None)(self.graph.outputs, feed).items()}
        self.version = int(found["version_number"][0])
        if self.version not in (2, 3):
            raise UserError(f"{self.path} is a model of version {self.version}. Those of 2 and 3 can be played.")
        self.memory_size = math.prod(shapes["recurrent_in"][1:]) if "recurrent_in" in shapes else 0
        # By kind of action, the output that holds it.
        self.outputs = {kind: f"{kind}_actions" for kind in ("discrete", "continuous") if f"{kind}_actions" in found}
        sizes = {kind: found[f"{kind}_action_output_shape"] for kind in self.outputs}
        if not self.outputs:
            kind = "continuous" if found["is_continuous_control"][0] else "discrete"
            self.outputs[kind], sizes[kind] = "action", found["action_output_shape"]
        self.branches = tuple(int(size) for size in sizes.get("discrete", ()))
        if self.version == 2 and self.branches:  # it declares only their sum
            parts = self.graph.parts(self.outputs["discrete"])
            self.branches = tuple(parts) if sum(parts) == sum(self.branches) else (sum(self.branches),)
        self.continuous = int(sum(sizes.get("continuous", ())))
        widths = {"discrete": sum(self.branches) if self.version == 2 else len(self.branches)}
        widths["continuous"] = self.continuous
        expected = {name: widths[kind] for kind, name in self.outputs.items()} | {"recurrent_out": self.memory_size}
        if any(len(found.get(name, ())) != size for name, size in expected.items()):
            raise ValueError("its outputs are not of the sizes that it declares")

    def spec(self, name: str) -> BrainSpec:
        """The behaviour as far as the file tells, for use without a game."""
        if self.origin:
            return BrainSpec(name, self.origin.spec.sensors, self.origin.spec.actions)
        shapes = {key: shape[1:] for key, shape in self.graph.inputs.items() if _SENSOR_INPUT.fullmatch(key)}
        places = {int(key[4:]): key for key in shapes if key.startswith("obs_")}
        others = sorted(shapes.keys() - places.values(), key=lambda key: (key == _VECTORS, len(key), key))
        sensors = []
        for index in range(max(len(shapes), max(places, default=-1) + 1)):
            key = places.get(index) or (others.pop(0) if others else f"obs_{index}")
            shape = tuple(size or 0 for size in shapes.get(key, (0,)))  # an exporter drops a sensor of length zero
            if len(shape) == 3:
                sensors.append(Sensor(key, (shape[2], *shape[:2]) if self._channels_last else shape, "camera"))
            else:
                sensors.append(Sensor(key, shape, "buffer" if len(shape) == 2 else "vector"))
        actions = ActionSpec(self.branches, ((-1.0, 1.0),) * self.continuous, bool(self.branches))
        return BrainSpec(name, tuple(sensors), actions)

    @property
    def _channels_last(self) -> bool:
        return self.graph.producer == "tf2onnx"

    def inputs_for(self, spec: BrainSpec) -> dict[str, "Input"]:
        """How this behaviour's sensors become the file's inputs. Raises, by sensor or action, unless it fits."""
        inputs = {}
        for name, indices in self._sensors_by_input(spec).items():
            sensors = [spec.sensors[index] for index in indices]
            shape = (sum(each.size for each in sensors),) if name == _VECTORS else sensors[0].shape
            listed = " and ".join(map(str, sensors))
            if name not in self.graph.inputs:
                if math.prod(shape):
                    raise self._misfit(spec, f"has no input for the sensor {listed}")
                continue
            channels_last = len(shape) == 3 and self._channels_last
            taken = self.graph.inputs[name][1:]
            if tuple(size or 0 for size in taken) != ((*shape[1:], shape[0]) if channels_last else shape):
                sizes = "x".join(str(size or "?") for size in taken)
                raise self._misfit(spec, f"takes {sizes} as {name}, where the game has the sensor {listed}")
            barracuda = len(shape) == 2 and (self.origin.barracuda if self.origin else self.graph.transposes(name))
            inputs[name] = Input(indices, channels_last, barracuda)
        if lacking := [name for name in self.graph.inputs if _SENSOR_INPUT.fullmatch(name) and name not in inputs]:
            sizes = "x".join(map(str, self.graph.inputs[lacking[0]][1:]))
            raise self._misfit(spec, f"takes {sizes} as {lacking[0]}, for which the game has no sensor")
        if self.origin and (problem := SpecChange(self.origin.spec, spec).mix_up):
            raise self._misfit(spec, problem)
        self._check_actions(spec)
        return inputs

    def _sensors_by_input(self, spec: BrainSpec) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, sensor in enumerate(spec.sensors):
            name = f"obs_{index}"
            if self.version == 2 and len(sensor.shape) == 1:
                name = _VECTORS
            elif self.version == 2 and len(sensor.shape) == 3:
                name = f"visual_observation_{sum(key.startswith('visual') for key in found)}"
            found.setdefault(name, []).append(index)
        return found

    def _check_actions(self, spec: BrainSpec) -> None:
        branches, ranges = spec.actions.branches, spec.actions.ranges
        if self.branches != branches and not (self.version == 2 and self.branches == (sum(branches),)):
            problem = f"has the discrete branches {list(self.branches)}, where the game has {list(branches)}"
        elif self.continuous != len(ranges):
            problem = f"has {self.continuous} continuous actions, where the game has {len(ranges)}"
        elif self.origin and (own := self.origin.spec.actions.ranges) != ranges:
            problem = f"has continuous actions in {list(own)}, where the game has them in {list(ranges)}"
        else:
            return
        raise self._misfit(spec, problem)

    def _misfit(self, spec: BrainSpec, problem: str) -> UserError:
        return UserError(
            f"{self.path} does not fit the behaviour {spec.name!r}: the model {problem}. "
            "Use the version of the game that it was trained in."
        )


class Input(NamedTuple):
    """One input of a file, made of the sensors with these indices."""

    indices: list[int]
    channels_last: bool
    barracuda: bool

    def values(self, sensors: Sequence[Sensor], arrays: Sequence[np.ndarray]) -> np.ndarray:
        """The values as Unity would feed them: float32 [N, ...]."""
        sensor, values = sensors[self.indices[0]], arrays[self.indices[0]]
        if len(self.indices) > 1:
            values = np.hstack([arrays[index] for index in self.indices])
        elif sensor.dtype == np.uint8:
            values = values / np.float32(sensor.white * sensor.gain)
        if self.channels_last:
            values = np.moveaxis(values, 1, -1)
        if self.barracuda:  # ML-Agents 2.x writes row after row into a tensor that Barracuda reads column after column
            values = values.reshape(len(values), *sensor.shape[::-1]).swapaxes(1, 2)
        return np.ascontiguousarray(values, np.float32)
