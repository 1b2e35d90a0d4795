"""The validated settings of the learning agents. They serve the config file and the Python keywords alike."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from agents.presets import declared_by, values_of
from brains.errors import UserError, suggest
from brains.specs import BrainSpec
from brains.trees import Keys, Tree, find, leaves, merge, nest, stated, without

DEFAULT_MAX_STEPS = 500_000
Fraction = Annotated[float, Field(ge=0, le=1)]

# What to write for a key that earlier releases had.
REMOVED = {
    "defaults_from": "Write the settings themselves, as CHANGELOG.md lists them",
    "gate": "Remove it. Weights that were trained with a gate keep it",
    "batch_doubles_after": "Remove it, and write the batch_size that you want",
    "hastened_updates": "Remove it. For more updates, lower steps_per_update",
    "exploration_min_steps": "Write exploration_steps, over which exploration falls in a straight line",
    "exploration_against_rivals": "Write `preset: turns`, or a higher exploration_final_eps",
}
# The same for a key that all algorithms had, and some still have.
NARROWED = {
    "samples_per_insert": "For DQN and SAC, write steps_per_update: the batch_size divided by this",
    "recency": "For Q-learning, lower buffer_size to favour new steps",
}


class Model(BaseModel):
    """Settings that refuse unknown keys and non-finite numbers, and cannot change once made."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def like(model: type[BaseModel], name: str, default: Any) -> Any:
    """The field of another model, with another default."""
    field = model.model_fields[name]
    own = Field(default, description=field.description)
    own.metadata = list(field.metadata)
    return own


class Hyperparameters(Model):
    """The hyperparameters that every algorithm has."""

    learning_rate: float = Field(2e-3, gt=0, description="Adam's step size.")
    learning_rate_schedule: Literal["constant", "decay", "linear"] = Field(
        "decay",
        description="`decay` falls with the steps made, to a quarter. `linear` falls over the budget, to a twentieth.",
    )
    learning_rate_half_life: int = Field(
        10_000, ge=1, description="With `decay`, the steps until the learning rate has halved."
    )
    adam_epsilon: float = Field(1e-5, gt=0, description="Added to Adam's denominator.")
    weight_decay: float = Field(0.1, ge=0, description="AdamW's weight decay.")
    averaged_updates: int = Field(
        1000, ge=1, description="The model's weights are averaged over at most this many updates."
    )
    max_grad_norm: float = Field(10.0, gt=0, description="Longer gradients are scaled down to this.")
    batch_size: int = Field(64, ge=1, le=65_536, description="Steps in an update. With a memory, sequences.")
    buffer_size: int | None = Field(
        None, ge=16, description="Steps in the replay buffer. By default 100,000, or as many as fit in 1 GiB."
    )
    buffer_init_steps: int = Field(500, ge=0, description="Steps before the first update.")
    save_replay_buffer: bool = Field(True, description="Keep the replay buffer in the latest checkpoint, to resume.")
    # Below this bound, the updates that are due for one step would look like a hang.
    steps_per_update: float = Field(4.0, ge=0.001, description="Steps played for each update.")
    tau: float | None = Field(
        None, gt=0, le=1, description="How far the target network moves after each update. Replaces the period."
    )
    n_step: int = Field(3, ge=1, le=100, description="Rewards summed before bootstrapping.")
    clip_targets: bool = Field(True, description="Clip value targets to what the rewards so far make possible.")
    scale_rewards: bool = Field(True, description="Learn equally well with large and small rewards.")
    priority_exponent: Fraction = Field(0.6, description="Alpha of prioritized replay.")
    importance_exponent: Fraction = Field(0.4, description="Beta of prioritized replay, at the start.")
    importance_schedule: Literal["constant", "decay", "linear"] = Field(
        "decay", description="How beta rises to 1. The schedules are those of the learning rate."
    )
    action_smoothing: float = Field(
        0.0, ge=0, le=100, description="Makes continuous actions change less between two decisions. Try 1."
    )
    exploration_persistence: int = Field(100, ge=1, description="The most steps for which a random action is held.")


class Scheduled(Model):
    """Settings for an algorithm whose exploration fades, and which may do without priorities. Ape-X is neither."""

    prioritized: bool = Field(True, description="Sample by TD error, with importance weights.")
    exploration_schedule: Literal["constant", "decay", "linear"] = Field(
        "decay", description="`decay` falls with the steps made, `linear` over a tenth of the budget."
    )
    exploration_half_life: float = Field(
        2000, gt=0, description="With `decay`, the steps until exploration has halved."
    )
    exploration_initial_eps: Fraction = Field(1.0, description="The chance of a random action at the start.")
    exploration_final_eps: Fraction = Field(0.02, description="The chance of a random action at the end.")
    exploration_steps: int | None = Field(
        None, ge=1, description="Lower exploration linearly over this many steps instead."
    )


class Distributed(Model):
    """Settings for an algorithm whose papers count the replay ratio in samples."""

    samples_per_insert: float | None = Field(
        None,
        gt=0,
        le=100_000,
        description="The replay ratio: items sampled for each one stored. Replaces `steps_per_update`.",
    )


class Memory(Model):
    sequence_length: int = Field(
        128, ge=1, le=1024, description="Steps trained on in one sequence. For recurrent SAC the default is 32."
    )
    memory_size: int = Field(
        128, ge=2, le=16_384, multiple_of=2, description="Hidden plus cell state: twice the LSTM's width."
    )


class NetworkSettings(Model):
    hidden_units: int = Field(128, ge=1, le=16_384, description="The width of each hidden layer.")
    num_layers: int = Field(2, ge=1, le=64, description="Hidden layers. R2D2's LSTM follows the first.")
    normalize: bool = Field(True, description="Standardise vector sensors by their running mean and deviation.")
    subtract_mean_image: bool = Field(
        True, description="Subtract the running mean from a camera's images, with the default encoder."
    )
    camera_attention: bool = Field(
        True, description="Encode images of at least 36 pixels a side by spatial attention. Otherwise by convolutions."
    )
    layer_norm: bool = Field(True, description="Apply layer normalisation to each hidden layer.")
    encoders: dict[str | int, str] = Field(
        {}, description="By sensor name or index, the MODULE:CLASS of a `torch.nn.Module` made from the shape."
    )


class Extrinsic(Model):
    gamma: Fraction = Field(0.99, description="The discount of future rewards.")
    strength: float = Field(1.0, description="The factor on the environment's reward.")


class RNDNetwork(Model):
    hidden_units: int = Field(64, ge=1, le=16_384, description="The width of the random and predicting networks.")
    num_layers: int = Field(2, ge=1, le=64, description="Their hidden layers.")


class RND(Model):
    strength: float = Field(1.0, ge=0, description="The factor on the bonus.")
    learning_rate: float = Field(1e-3, gt=0, description="The predictor's step size.")
    network_settings: RNDNetwork = RNDNetwork()


class RewardSignals(Model):
    extrinsic: Extrinsic = Extrinsic()
    rnd: RND | None = Field(None, description="Curiosity by random network distillation.")


class Swaps(Model):
    swap: list[tuple[int, int]] = Field([], description="Pairs of entries that trade places.")


class SignedSwaps(Swaps):
    negate: list[int] = Field([], description="Entries that change sign, counted after the swaps.")


class SensorMirror(SignedSwaps):
    flip_axes: list[int] = Field([], description="Axes of one frame to reverse, before the swaps.")
    block_size: int = Field(1, ge=1, description="`swap` moves blocks of this many entries, such as whole rays.")


class Mirror(Model):
    """What changes when left and right trade places. Entries count through one flattened frame."""

    observations: dict[str | int, SensorMirror] = Field({}, description="By sensor name or index; others stay.")
    discrete_actions: dict[int, Swaps] = Field({}, description="By branch.")
    continuous_actions: SignedSwaps = SignedSwaps()


class BehavioralCloning(Model):
    demo_path: tuple[str, ...] = Field((), description="A .demo or `--record` file, a folder of them, or a list.")
    strength: float = Field(1.0, ge=0, description="The weight of imitation at the start, beside that of rewards.")
    steps: int = Field(
        0, ge=0, description="That weight falls to 0 over so many steps from the first update. With 0 it stays."
    )

    @field_validator("demo_path", mode="before")
    @classmethod
    def _found_from_any_folder(cls, given: Any) -> Any:
        paths = given if isinstance(given, list | tuple) else [given] if given else []
        return [str(Path(path).expanduser().absolute()) if isinstance(path, str | Path) else path for path in paths]


Settings = TypeVar("Settings", bound="AgentSettings")


class AgentSettings(Model):
    algorithm: ClassVar[str] = ""  # the name under which presets have values for it

    preset: Literal["paper", "turns"] | None = Field(
        None, description="`paper` is the published algorithm. `turns` is for a turn-based game that does not say so."
    )
    max_steps: int | None = Field(None, ge=1, description="Steps after which the brain stops learning.")
    hyperparameters: Hyperparameters = Hyperparameters()
    network_settings: NetworkSettings = NetworkSettings()
    reward_signals: RewardSignals = RewardSignals()
    mirror: Mirror | None = Field(None, description="The game's symmetry, for mirrored replay.")
    behavioral_cloning: BehavioralCloning | None = Field(None, description="Recordings to learn from.")
    team_credit: bool = Field(False, description="Members learn from their team's return. The preset `teams` sets it.")

    @model_validator(mode="before")
    @classmethod
    def _over_its_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("preset") not in ("paper", "turns"):
            return given
        return merge(values_of(given["preset"], cls.algorithm), given)

    def for_game(self: Settings, spec: BrainSpec, has_encoders: bool) -> tuple[Settings, dict[str, Tree]]:
        """These settings with the presets that the game declares, and by preset the values that each of them gave."""
        if self.preset == "paper":
            return self, {}
        written, used = self.model_dump(exclude_unset=True), dict[str, Tree]()
        board = find(written, ("network_settings", "board"))
        for name in reversed(declared_by(spec, False if has_encoders and not board else board)):
            values = without(values_of(name, self.algorithm), written)
            if any(True for _ in leaves(values)):
                written, used = merge(values, written), {name: values} | used
        return (self.model_validate(written) if used else self), used

    def changed(self: Settings, values: Tree) -> Settings:
        return self.model_validate(merge(self.model_dump(exclude_unset=True), values))

    @classmethod
    def homes(cls) -> dict[str, Keys]:
        """By each keyword that the agent takes, its section in a config."""
        models: dict[Keys, Any] = {(): cls, ("reward_signals", "extrinsic"): Extrinsic}
        for name in ("hyperparameters", "network_settings", "reward_signals"):
            models[name,] = type(cls.model_fields[name].default)
        if "memory" in models["network_settings",].model_fields:
            models["network_settings", "memory"] = Memory
        return {key: path for path, model in models.items() for key in model.model_fields}

    @classmethod
    def from_stored(cls: type[Settings], section: Tree) -> Settings:
        """What a user's class was trained with, as far as it still has those settings."""
        homes, tree = cls.homes(), dict[str, Any]()
        for keys, value in leaves(section):
            if homes.get(keys[-1]) == keys[:-1]:
                tree = merge(tree, nest(keys, value))
        return cls.from_keywords(tree)

    @classmethod
    def from_keywords(cls: type[Settings], keywords: Mapping[str, Any], base: Settings | None = None) -> Settings:
        """Settings from whole sections (`network_settings={...}`), their keys (`hidden_units=64`), or both.

        They override those of `base`. As in a config, None asks for the default.
        """
        homes, tree = cls.homes(), base.model_dump(exclude_unset=True) if base else {}
        keywords = stated(dict(keywords))
        for key in sorted(keywords.keys() - homes.keys()):
            raise UserError(f"Unknown agent setting {key!r}. {unknown_key(key, homes)}")
        for key in sorted(keywords, key=lambda key: len(homes[key])):
            value = keywords[key]
            value = value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else value
            tree = merge(tree, stated(nest((*homes[key], key), value)))
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            raise UserError("; ".join(map(_explain, error.errors()))) from error


_ADVICE = REMOVED | NARROWED | {"board": "This algorithm has no network for boards. Use DQNAgent or ApexAgent"}
_ADVICE |= dict.fromkeys(Scheduled.model_fields, "Remove it. Ape-X always has priorities, and its exploration is fixed")
_ADVICE |= dict.fromkeys(
    ["memory", *Memory.model_fields], "This algorithm has no memory. Use R2D2Agent or RecurrentSACAgent"
)


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Advice on what to write in place of an unknown key."""
    advice = _ADVICE.get(key)
    return f"{advice}." if advice else suggest(key, known)


def _explain(fault: Mapping[str, Any]) -> str:
    advice = _ADVICE.get(fault["loc"][-1]) if fault["type"] == "extra_forbidden" else None
    return f"{'.'.join(map(str, fault['loc']))}: {advice or fault['msg']}"
