"""builtin:duel: a rally between two paddles, for self-play."""

from collections.abc import Mapping

import numpy as np

from brains.envs.scenes.canvas import CORAL, CREAM, SLATE, TEAL, Canvas
from brains.envs.scenes.scene import Scene, View, endings
from brains.errors import UserError
from brains.specs import ActionSpec, BrainSpec, Sensor

MOVES = np.array([0, 0.15, -0.15])  # by action: stay, to the player's left, to its right
FACING = np.array([[1], [-1]])  # [teams, 1] turns the court so that the team stands at x = -1
SERVE_SPEED, SPEED_UP, STEEPEST, EPISODE_STEPS = 0.25, 1.1, 1.8, 100


class Duel(Scene):
    """The court spans -1 to 1 both ways. Who misses the ball gets -1 and the other 1.

    The ball bounces off the side walls, leaves a paddle at a random slope and gets faster with each return, so even
    good players seldom draw. It outruns the paddles, so a player must foresee its bounces.

    Both teams are the behaviour Player, or with `opposed` the behaviours West and East.
    """

    tunable = {"paddle": (0.01, 1)}  # noqa: RUF012

    def __init__(self, seed: int = 0, arenas: int = 16, opposed: bool = False, paddle: float = 0.2) -> None:
        self.paddle = paddle  # half its width
        super().__init__(seed, arenas)
        if not isinstance(opposed, bool):
            raise UserError(f"The scene's 'opposed' must be true or false, not {opposed!r}.")
        self.sides = {"West": [0], "East": [1]} if opposed else {"Player": [0, 1]}  # by behaviour, its teams
        # court: own paddle, other paddle, ball y, ball y from the own paddle, ball slope, ball x, ball speed in x.
        self.specs = {name: BrainSpec(name, (Sensor("court", (7,)),), ActionSpec((3,))) for name in self.sides}
        mirror = {"observations": {"court": {"negate": [0, 1, 2, 3, 4]}}, "discrete_actions": {0: {"swap": [[1, 2]]}}}
        self.mirrors = dict.fromkeys(self.sides, mirror)
        self.budgets = dict.fromkeys(self.sides, 100_000)
        self.paddles = np.zeros((2, self.arenas))  # [teams, arenas] y
        self.balls, self.velocities = np.zeros((2, self.arenas), complex)

    def teams(self, name: str) -> np.ndarray:
        return np.repeat(self.sides[name], self.arenas)

    def restart(self, arenas: np.ndarray) -> None:
        direction = self.rng.choice([-1, 1], len(arenas))
        self.paddles[:, arenas] = 0
        self.balls[arenas] = -direction + 1j * self.rng.uniform(-1, 1, len(arenas))
        self.velocities[arenas] = self._strike(direction * SERVE_SPEED)

    def advance(self, actions: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        choices = np.concatenate([actions[name][:, 0] for name in self.sides]).reshape(2, self.arenas)
        self.paddles = (self.paddles + FACING * MOVES[choices]).clip(-1, 1)
        speeds = self.velocities.real
        to_go = (np.sign(speeds) - self.balls.real) / speeds  # ticks until the ball meets a paddle's line
        balls = self.balls + np.minimum(to_go, 1) * self.velocities
        bounced = abs(balls.imag) > 1
        self.balls = balls.real + 1j * (2 * balls.imag.clip(-1, 1) - balls.imag)
        self.velocities = np.where(bounced, self.velocities.conj(), self.velocities)

        arrived, at_east = to_go <= 1, speeds > 0
        missed = arrived & (abs(self.balls.imag - np.where(at_east, self.paddles[1], self.paddles[0])) > self.paddle)
        returned = arrived & ~missed
        self.velocities[returned] = self._strike((-SPEED_UP * speeds[returned]).clip(-1, 1))
        rewards = np.where(missed, FACING * np.where(at_east, 1.0, -1.0), 0.0)  # [teams, arenas]
        status = endings(missed, self.ages >= EPISODE_STEPS)
        return {name: rewards[teams].ravel() for name, teams in self.sides.items()}, status

    def observe(self, name: str) -> View:
        balls, velocities = FACING * self.balls, FACING * self.velocities
        own, other = FACING * self.paddles, FACING * self.paddles[::-1]
        slopes = velocities.imag / abs(velocities.real)
        court = np.stack([own, other, balls.imag, balls.imag - own, slopes, balls.real, 2 * velocities.real], axis=-1)
        return (court[self.sides[name]].reshape(-1, 7).astype(np.float32),), None

    def render(self) -> np.ndarray:
        canvas = Canvas(256, 256, reach=1.25)
        canvas.box(0, 1.04, 1.04, SLATE)
        canvas.box(0, 0.008, 1.04, CREAM + "60")
        canvas.box(-1.08 + 1j * self.paddles[0, 0], 0.04, self.paddle, CORAL)
        canvas.box(1.08 + 1j * self.paddles[1, 0], 0.04, self.paddle, TEAL)
        canvas.disc(self.balls[0], 0.045, CREAM)
        return canvas.to_array()

    def _strike(self, speeds: np.ndarray) -> np.ndarray:
        return speeds * (1 + 1j * self.rng.uniform(-STEEPEST, STEEPEST, len(speeds)))
