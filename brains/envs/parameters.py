"""Environment parameters for environments that live in this process, where they are plain attributes."""

from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np

from brains.envs.base import Sampler
from brains.errors import UserError, suggest


class Parameters:
    """Values and samplers for the attributes of `env`: those in `names`, or else all its public numbers."""

    def __init__(self, env: object, seed: int, names: Iterable[str] | None = None) -> None:
        self.env, self.seed, self.names = env, seed, names
        self.values: dict[str, float | Sampler] = {}
        self.rngs: dict[tuple[str, Sampler], np.random.Generator] = {}

    def update(self, parameters: Mapping[str, float | Sampler]) -> None:
        known = self.names
        if known is None:
            public = (name for name in dir(self.env) if not name.startswith("_"))
            known = [name for name in public if isinstance(getattr(self.env, name, None), Real)]
        for name in sorted(parameters.keys() - known):
            raise UserError(f"environment_parameters: the environment has no number {name!r}. {suggest(name, known)}")
        self.values.update(parameters)

    def apply(self) -> None:
        """Set every attribute, with a fresh draw from each sampler."""
        for name, value in self.values.items():
            if isinstance(value, Sampler):
                if (name, value) not in self.rngs:
                    self.rngs[name, value] = np.random.default_rng([value.seed % 2**32, self.seed, *name.encode()])
                value = value.draw(self.rngs[name, value])
            stays_whole = isinstance(getattr(self.env, name), int) and value == int(value)
            setattr(self.env, name, int(value) if stays_whole else value)
