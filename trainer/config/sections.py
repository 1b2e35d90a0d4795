"""The sections that apply to the whole run."""

import math

from pydantic import Field, field_validator

from agents.settings import Model
from brains.envs.restarts import NO_RATE_LIMIT, RateLimit


class EnvSettings(Model):
    env_path: str | None = Field(None, description="The game, as `--env` takes it: a build's path, or `editor`.")
    env_args: tuple[str, ...] = Field((), description="Extra arguments for a build; KEY=VALUE for other environments.")
    base_port: int | None = Field(
        None, ge=1, le=65_535, description="The first instance's port. By default a free one; 5004 for the Editor."
    )
    num_envs: int = Field(1, ge=1, le=4096, description="Environment instances: how many times the game is started.")
    num_areas: int | None = Field(
        None, ge=1, lt=2**31, description="Training areas in each instance, for a Training Area Replicator."
    )
    timeout_wait: float | None = Field(
        None,
        gt=0,
        le=1e6,
        description="Seconds to wait for the game to connect or answer. By default 60, and no limit for the Editor.",
    )
    seed: int = Field(0, ge=-1, lt=2**31, description="The seed of all random numbers. -1 counts as 0.")
    max_lifetime_restarts: int = Field(
        10, ge=-1, description="How often each environment instance is restarted after a crash. -1 sets no limit."
    )
    restarts_rate_limit_n: int | None = Field(
        None, ge=-1, description="Restarts allowed within one period. By default no limit, or 1 if the period is set."
    )
    restarts_rate_limit_period_s: float | None = Field(None, ge=0, description="That period. By default 60 seconds.")
    reset_each_episode: bool = Field(False, description="For a Unity game that restarts only in `OnEnvironmentReset`.")
    pictures_by_dtype: bool = Field(False, description="Read Gymnasium's grids as release 1 did. Its runs set this.")
    legacy_unity_images: bool = Field(False, description="Read Unity's images as 1.1 did. Runs of 1.0 and 1.1 set it.")

    @field_validator("seed")
    @classmethod
    def _unset_is_zero(cls, seed: int) -> int:
        return max(seed, 0)

    def restart_rate(self) -> RateLimit:
        """Once either key is set, the other has mlagents-learn's default."""
        restarts, seconds = self.restarts_rate_limit_n, self.restarts_rate_limit_period_s
        if restarts is None and seconds is None:
            return NO_RATE_LIMIT
        restarts = 1 if restarts is None else restarts
        return RateLimit(math.inf if restarts < 0 else restarts, 60 if seconds is None else seconds)


class EngineSettings(Model):
    no_graphics: bool = Field(False, description="Start a build without rendering. Not for a game with cameras.")
    no_graphics_monitor: bool = Field(False, description="Give only the first environment instance a window.")
    time_scale: float | None = Field(
        None, gt=0, le=1e6, description="The game's speed. By default 20 in training and 1 otherwise."
    )
    width: int | None = Field(None, ge=1, le=65_536, description="The width of the build's window, in pixels.")
    height: int | None = Field(None, ge=1, le=65_536, description="Its height.")
    quality_level: int | None = Field(None, ge=0, lt=2**31, description="An index into the game's quality settings.")
    target_frame_rate: int | None = Field(None, ge=-1, lt=2**31, description="Frames a second; -1 sets no limit.")
    capture_frame_rate: int | None = Field(None, ge=0, lt=2**31, description="Unity's `Time.captureFramerate`.")


class CheckpointSettings(Model):
    run_id: str | None = Field(None, description="The name of the run's folder.")
    results_dir: str = Field("results", description="The folder that holds the runs.")
    initialize_from: str | None = Field(None, description="A run or model to start from, in place of untrained brains.")
    resume: bool = Field(False, description="Carry on with the run from its last checkpoint.")
    fresh_replay: bool = Field(False, description="With `resume`: keep the weights, and empty the replay buffer.")
    force: bool = Field(False, description="Overwrite the run, and start again.")
    inference: bool = Field(False, description="Only play. Nothing is learned, and the run stays as it is.")
    trust: bool = Field(False, description="Run the code and programs that a checkpoint names.")


class TorchSettings(Model):
    device: str = Field("auto", description="Where networks are trained: `auto`, `cpu`, or a GPU such as `cuda:0`.")
    threads: int | None = Field(None, ge=1, le=4096, description="Torch's CPU threads. By default automatic.")
    compile: bool = Field(
        True, description="Trace networks and losses, which is quicker. False runs torch in eager mode."
    )


class RunSettings(Model):
    steps: int | None = Field(
        None, ge=1, description="The run ends after this many steps, which are decisions of any agent."
    )
    episodes: int | None = Field(None, ge=1, description="The run ends after this many episodes for each agent.")
    max_t: int = Field(10_000, ge=1, description="An episode is cut after this many decisions of one agent.")
    solved_score: float | None = Field(
        None, description="The run ends when the mean score of the last episodes reaches this."
    )
    sliding_window_size: int = Field(100, ge=1, le=10**9, description="How many episodes that mean covers.")
    warmup_episodes: int = Field(0, ge=0, description="Episodes of random play before learning starts.")
    watch_rewards: bool = Field(True, description="After a resume or a new Play, test whether the rewards changed.")
    mirror: bool = Field(False, description="Also learn from mirror images, in a built-in scene that is symmetric.")
    actors: int = Field(
        0, ge=0, le=4096, description="Extra processes that play the game, through Ray. With 0, the trainer plays it."
    )
    ray_address: str | None = Field(None, description="The Ray cluster to join. By default a local one is started.")
    evaluation_episodes: int = Field(
        10, ge=1, description="Episodes in each test during training, which has no random actions."
    )
