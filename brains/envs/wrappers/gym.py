"""Gymnasium's own wrappers, and those of its packages, as items of `env_wrappers`."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from brains.envs.adapters.gym import GymEnv
from brains.envs.base import Env
from brains.envs.opening import call_with
from brains.envs.wrappers.base import Wrapper
from brains.errors import UserError

# Those that need no MODULE. A checkpoint may name them, so the one that writes files is not among them.
GYMNASIUMS_OWN = frozenset(name for name in gymnasium.wrappers.__all__ if name[0].isupper()) - {"RecordVideo"}


class GymWrapper(Wrapper):
    """Puts `kind(env, **settings)` around a Gymnasium environment. `name` is what the config calls it."""

    needs_game = True

    def __init__(self, name: str, kind: type[gymnasium.Wrapper], settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.name, self.kind, self.settings = name, kind, dict(settings)

    def entry(self) -> dict[str, dict[str, Any]]:
        return {self.name: self.settings}

    def _around(self, env: Env) -> Env:
        place = f"env_wrappers.{self.name}"
        if not isinstance(env, GymEnv):
            raise UserError(
                f"{place} is a Gymnasium wrapper. It needs a Gymnasium environment, "
                "and must come before the trainer's own wrappers in the list."
            )
        # YAML has no tuples, and Gymnasium insists on them for shapes.
        settings = {key: tuple(value) if isinstance(value, list) else value for key, value in self.settings.items()}
        try:
            wrapped = call_with(self.kind, settings, place, env.env)
        except UserError:
            raise
        except (AssertionError, TypeError, ValueError, gymnasium.error.Error) as error:
            raise UserError(
                f"{place} cannot wrap {env.name}: {error or 'its spaces or settings do not suit'}"
            ) from error
        return GymEnv(wrapped, env.options, env.name)

    def _change_in_play(self) -> str | None:
        return None if issubclass(self.kind, gymnasium.RewardWrapper) else "may change the observations or actions"

    def _name(self) -> str:
        return self.name
