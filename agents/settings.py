"""The validated settings of the learning agents. They serve the config file and the Python keywords alike."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from agents.migrations import with_earlier_defaults
from agents.mirror import Mirror
from agents.model import Model, OpenModel
from brains.errors import UserError, suggest
from brains.specs import BrainSpec

DEFAULT_MAX_STEPS = 500_000
LARGE_CAMERA = 36  # pixels on its shorter side
CAMERA_BATCH = 32  # with such a camera. It learns a little less from a step than twice as many, and more in a second.
Fraction = Annotated[float, Field(ge=0, le=1)]


def like(model: type[BaseModel], name: str, default: Any) -> Any:
    """The field of another model, with another default."""
    field = model.model_fields[name]
    own = Field(default, description=field.description)
    own.metadata = list(field.metadata)
    return own


class Hyperparameters(OpenModel):
    open_key = "n_step"
    learning_rate: float = Field(2e-3, gt=0, description="Adam's step size.")
    learning_rate_schedule: Literal["constant", "decay", "linear"] = Field(
        "decay",
        description="`decay` falls with the steps made, to a quarter. `linear` falls over the budget, to a twentieth.",
    )
    learning_rate_half_life: int = Field(10_000, ge=1, description="With `decay`, the steps until it has halved.")
    adam_epsilon: float = Field(1e-5, gt=0, description="Added to Adam's denominator.")
    weight_decay: float = Field(0.1, ge=0, description="Matrices shrink by this times the step size, as in AdamW.")
    averaged_updates: int = Field(
        1000, ge=1, description="The policy that plays is the mean of about so many updates' weights, at most."
    )
    max_grad_norm: float = Field(10.0, gt=0, description="Longer gradients are scaled down to this.")
    batch_size: int = Field(
        64,
        ge=1,
        le=65_536,
        description="Transitions in an update; sequences for R2D2. By default 32 at most with a camera from 36x36 up.",
    )
    batch_doubles_after: int = Field(
        0,
        ge=0,
        description="So many steps after rewards first differ or a life ends for good, batches double and the target's "
        "period halves. 0 is never. For a small DQN on vectors, by default 50,000 unless batch or period is set.",
    )
    buffer_size: int | None = Field(
        None, ge=16, description="Frames in replay. By default 100,000, or as many as fit in 1 GiB."
    )
    buffer_init_steps: int = Field(
        500,
        ge=0,
        description="Steps before the first update. For SAC with six continuous actions or more, by default 10,000.",
    )
    hastened_updates: int = Field(
        0,
        ge=0,
        description="So many first updates come 16 times as often, and a fitted `n_step` is 1 for them. "
        "After SAC's long start, by default 2,500.",
    )
    save_replay_buffer: bool = Field(True, description="Keep replay in the latest checkpoint, for `--resume`.")
    # Beyond these two bounds, the updates that one step earns would look like a hang.
    steps_per_update: float = Field(4.0, ge=0.001, description="Steps for each batch that is sampled.")
    samples_per_insert: float | None = Field(
        None, gt=0, le=100_000, description="Items sampled for each one inserted. Replaces `steps_per_update`."
    )
    tau: float | None = Field(
        None, gt=0, le=1, description="Soft target: the share moved after each update. Replaces the period."
    )
    n_step: int = Field(
        3,
        ge=1,
        le=100,
        description="Rewards summed before bootstrapping. Unless it is set, it may shrink along with a fitted `gamma`.",
    )
    prioritized: bool = Field(True, description="Sample by TD error, with importance weights.")
    recency: float = Field(
        0.0, ge=0, le=4, description="Without priorities, a draw goes u^(1 + this) of replay back, for u from 0 to 1."
    )
    priority_exponent: Fraction = Field(0.6, description="Alpha.")
    importance_exponent: Fraction = Field(0.4, description="Beta at the start.")
    importance_schedule: Literal["constant", "decay", "linear"] = Field(
        "decay", description="Beta rises to 1: as the learning rate would fall under the schedule of this name."
    )
    clip_targets: bool = Field(True, description="Bootstrap only from values that the rewards seen so far allow.")
    exploration_schedule: Literal["constant", "decay", "linear"] = Field(
        "decay", description="`decay` falls with the steps made, `linear` over a tenth of the budget."
    )
    exploration_half_life: int = Field(2000, ge=1, description="With `decay`, the steps until it is halfway down.")
    exploration_min_steps: int = Field(
        0, ge=0, description="With `decay`, it falls no faster than in a straight line over this many steps."
    )
    exploration_persistence: int = Field(
        1,
        ge=1,
        description="The most steps that a random action is held; over C^2 with C continuous ones, and 1 from six.",
    )
    exploration_initial_eps: Fraction = Field(1.0, description="The chance of a random action at the start.")
    exploration_final_eps: Fraction = Field(0.02, description="The chance of a random action at the end.")
    exploration_steps: int | None = Field(
        None, ge=1, description="Fall in a straight line over this many steps instead."
    )
    exploration_against_rivals: float = Field(
        2.0, ge=0, description="In a game of several teams, the random actions that a life keeps, up to 30% of it."
    )


class Memory(Model):
    sequence_length: int = Field(128, ge=1, le=1024, description="Steps trained on in one sequence.")
    memory_size: int = Field(
        128, ge=2, le=16_384, multiple_of=2, description="Hidden plus cell state: twice the LSTM's width."
    )


class NetworkSettings(Model):
    hidden_units: int = Field(128, ge=1, le=16_384, description="The width of each hidden layer.")
    num_layers: int = Field(2, ge=1, le=64, description="Hidden layers. For R2D2 the LSTM follows the first.")
    normalize: bool = Field(True, description="Standardise vector sensors by their running mean and deviation.")
    subtract_mean_image: bool = Field(
        True, description="Subtract its running mean from a camera that has the default encoder."
    )
    layer_norm: bool = Field(True, description="Normalise each hidden layer, and learn the size of values apart.")
    gate: bool = Field(
        True, description="In DQN and Ape-X, with `layer_norm`, small vectors also multiply the first hidden layer."
    )
    encoders: dict[str | int, str] = Field(
        {}, description="By sensor name or index, the MODULE:CLASS of a `torch.nn.Module` made from the shape."
    )
    board: bool | None = Field(
        None, description="Value each cell or column of a grid by the same layers. By default on in turn-based games."
    )
    memory: Memory | None = Field(None, description="The recurrent core. Only R2D2 has one.")


class Extrinsic(OpenModel):
    open_key = "gamma"
    gamma: Fraction = Field(0.99, description="The discount. Unless it is set, DQN and SAC fit it to the game's lives.")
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

# Where a flat Python keyword lives in the config's sections.
_SECTIONS: dict[tuple[str, ...], type[BaseModel]] = {
    ("network_settings",): NetworkSettings,
    ("network_settings", "memory"): Memory,
    ("reward_signals",): RewardSignals,
    ("reward_signals", "extrinsic"): Extrinsic,
}


class AgentSettings(Model):
    max_steps: int | None = Field(None, ge=1, description="The brain's budget, after which it stops learning.")
    hyperparameters: Hyperparameters = Hyperparameters()
    network_settings: NetworkSettings = NetworkSettings()
    reward_signals: RewardSignals = RewardSignals()
    mirror: Mirror | None = Field(None, description="The game's symmetry, for mirrored replay.")
    behavioral_cloning: BehavioralCloning | None = Field(None, description="Recordings to learn from.")
    team_credit: bool | None = Field(
        None, description="Members learn from their team's return. By default on for a behaviour in Unity groups."
    )

    @model_validator(mode="before")
    @classmethod
    def _as_in_its_release(cls, given: Any) -> Any:
        return with_earlier_defaults(cls, given) if isinstance(given, dict) else given

    def wants_team_credit(self, spec: BrainSpec) -> bool:
        """As it was asked, or else where the bodies are in Unity's groups."""
        return bool(spec.grouped if self.team_credit is None else self.team_credit)

    def defaults_for(self, spec: BrainSpec) -> dict[str, Any]:
        """The hyperparameters whose defaults differ for such a body."""
        side = max((min(each.shape[1:]) for each in spec.sensors if each.kind == "camera"), default=0)
        return {"batch_size": min(self.hyperparameters.batch_size, CAMERA_BATCH)} if side >= LARGE_CAMERA else {}

    def fitted_to(self: Settings, spec: BrainSpec, encoders: Mapping[str | int, Any]) -> Settings:
        """With the defaults that suit these sensors and actions, and these encoders, which may be a script's."""
        hyper, network = self.hyperparameters, self.network_settings.model_copy(update={"encoders": encoders})
        defaults = self.model_copy(update={"network_settings": network}).defaults_for(spec)
        fitted = {key: value for key, value in defaults.items() if key not in hyper.model_fields_set}
        return self.model_copy(update={"hyperparameters": hyper.model_copy(update=fitted)}) if fitted else self

    @classmethod
    def from_keywords(cls: type[Settings], keywords: Mapping[str, Any]) -> Settings:
        """Settings from whole sections (`network_settings={...}`), their keys (`hidden_units=64`), or both."""
        sections = {(): cls, ("hyperparameters",): type(cls.model_fields["hyperparameters"].default), **_SECTIONS}
        homes = {key: path for path, model in sections.items() for key in model.model_fields}
        for key in keywords.keys() - homes.keys():
            raise UserError(f"Unknown agent setting {key!r}. {suggest(key, homes)}")
        tree: dict[str, Any] = {}
        for key in sorted(keywords, key=lambda key: len(homes[key])):
            node = tree
            for section in homes[key]:
                node[section] = dict(node.get(section) or {})
                node = node[section]
            node[key] = dict(keywords[key]) if isinstance(keywords[key], NetworkSettings) else keywords[key]
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise UserError("; ".join(faults)) from error
