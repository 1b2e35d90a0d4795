"""Whether the game or the learning sets a run's speed, and what would help."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from brains.envs.opening import is_build
from brains.errors import pasteable

GAME_SHARE = "Speed/Waiting For Game"
LEARNING_SHARE = "Speed/Learning"
HELD_SHARE = "Speed/Game Waiting"

WORTHWHILE = 0.25  # of a run's time, which a change must be able to save


class Shares(NamedTuple):
    """Shares of the wall-clock time. The rest of the trainer's time goes into decoding, acting and saving."""

    game: float  # the trainer had nothing to do but wait for the game
    learning: float  # it stored steps and made updates
    held: float | None = None  # the game stood still for the trainer. Remote actors do not report it

    @classmethod
    def from_metrics(cls, values: Mapping[str, Any]) -> "Shares | None":
        game, learning = values.get(GAME_SHARE), values.get(LEARNING_SHARE)
        return None if game is None or learning is None else cls(game, learning, values.get(HELD_SHARE))

    def metrics(self) -> dict[str, float]:
        tags = GAME_SHARE, LEARNING_SHARE, HELD_SHARE
        return {tag: share for tag, share in zip(tags, self, strict=True) if share is not None}

    @property
    def blocking(self) -> float:
        """The part of `learning` that the game waited for. Learning while the game steps costs no time."""
        if self.held is None:
            return self.learning if self.game < 0.1 else 0.0  # actors play on until the learner falls behind
        return max(self.held - (1 - self.game - self.learning), 0.0)

    def __str__(self) -> str:
        return f"game {self.game:.0%}, learning {self.learning:.0%}"


class Times(NamedTuple):
    """A reading of the clock, and the seconds up to then that `Shares` are made of."""

    clock: float
    game: float
    learning: float
    stepping: float | None  # in which an environment instance was at work, on average

    def since(self, earlier: "Times") -> Shares:
        seconds = max(self.clock - earlier.clock, 1e-9)
        game, learning = (self.game - earlier.game) / seconds, (self.learning - earlier.learning) / seconds
        if self.stepping is None or earlier.stepping is None:
            return Shares(game, learning)
        return Shares(game, learning, max(1 - (self.stepping - earlier.stepping) / seconds, 0.0))


def advice(shares: Shares, config: Mapping[str, Any], gpu_would_help: bool = False) -> str | None:
    """What would make the run quicker, if anything. `config` is the run's, as in its configuration.yaml."""
    saved = min(shares.blocking, shares.learning / 2)  # by half the updates
    if shares.game >= max(saved, WORTHWHILE) and (cure := _more_games(shares, config)):
        return f"The game sets the speed: the trainer waits for it {shares.game:.0%} of the time. {cure}"
    if saved < WORTHWHILE:
        return None
    cures = [_gpu(config)] * gpu_would_help
    if flags := _fewer_updates(config):
        cures.append(
            f"Half the updates would give about {1 / (1 - saved):.1f} times the steps a second, "
            f"but learn less from each step: {flags}"
        )
    if not cures:
        return None
    return " ".join([f"Learning sets the speed: it takes {shares.learning:.0%} of the time.", *cures])


def _more_games(shares: Shares, config: Mapping[str, Any]) -> str | None:
    env, factor = config.get("env_settings", {}), 4 if shares.game > 0.75 else 2
    if actors := config.get("run_settings", {}).get("actors"):
        return f"With cores to spare, more actors would help: --actors {factor * actors}"
    if env.get("env_path") == "editor":
        return (
            "More training areas in the scene would help. The Editor plays only one instance of a game, "
            f"but a build can play several: --env BUILD --num-envs {factor}"
        )
    if is_build(env.get("env_path")):
        instances = factor * env.get("num_envs", 1)
        return f"More training areas in the scene would help, and so would, with cores to spare: --num-envs {instances}"
    if any(section.get("self_play") is not None for section in config.get("behaviors", {}).values()):
        return None  # which remote actors cannot do
    return (
        "Its instances take turns in the trainer's process, so --num-envs would not help. "
        f"With Ray installed and cores to spare, this plays them side by side: --actors {factor}"
    )


def _gpu(config: Mapping[str, Any]) -> str:
    flag = " with --device auto" * (config.get("torch_settings", {}).get("device", "auto") != "auto")
    return f"Updates of this size are quicker on an NVIDIA GPU, which a torch built for CUDA uses{flag}."


def _fewer_updates(config: Mapping[str, Any]) -> str:
    """The flags that halve the replay ratio of each behaviour that has one."""
    behaviors, flags = config.get("behaviors", {}), []
    for name, section in behaviors.items():
        hyper = section.get("hyperparameters") or {}
        key, factor = ("samples_per_insert", 0.5) if hyper.get("samples_per_insert") else ("steps_per_update", 2)
        if hyper.get(key):
            place = f"{name}." * (len(behaviors) > 1)
            flags += ["--set", f"{place}hyperparameters.{key}={factor * hyper[key]:g}"]
    return pasteable(flags)
