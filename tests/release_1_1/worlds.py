"""The environments that the stored runs name. Neither their import paths nor their behaviour may change."""

import numpy as np

from brains import ActionSpec, BrainSpec, Sensor
from brains.envs import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Tick
from tests.release_1.worlds import BODIES, Mixed


class Clock(Mixed):
    """Gives a reward on every step, and only the time limit ends it. Release 1.1 shortens its discount and its n."""

    sensors = (Sensor("eyes", (3,)),)
    actions = ActionSpec((3,))
    steps, ending = 44, TRUNCATED

    def step(self, actions):
        self.age += 1
        return self.report(DECIDES if self.age < self.steps else self.ending, self.pay(actions["Body"]))

    def pay(self, actions):
        return 0.1 + self.eyes[range(BODIES), actions[:, 0]]

    def observe(self):
        self.eyes = self.rng.normal(size=(BODIES, *self.sensors[0].shape))
        return (self.eyes.astype(np.float32),), None


class Limbs(Clock):
    """Six continuous actions, and long episodes that terminate. Release 1.1 lengthens SAC's discount."""

    sensors = (Sensor("eyes", (6,)),)
    actions = ActionSpec(ranges=((-1.0, 1.0),) * 6)
    steps, ending = 250, TERMINATED

    def pay(self, actions):
        return (actions * self.eyes).mean(axis=1)


class Entities(Mixed):
    """A buffer sensor of one to four entities. The reward is for naming the side that their sum lies on."""

    sensors = (Sensor("things", (4, 3), "buffer"), Sensor("body", (2,)))
    actions = ActionSpec((2,))

    def pay(self, actions):
        return 1.0 * (actions[:, 0] == self.cue)

    def observe(self):
        present = np.arange(4) <= self.rng.integers(4, size=(BODIES, 1))  # [bodies, entities]
        things = self.rng.normal(size=(BODIES, 4, 3)) * present[..., None]
        self.cue = things[..., 0].sum(axis=1) > 0
        return (things.astype(np.float32), self.rng.normal(size=(BODIES, 2)).astype(np.float32)), None


class Pairs(Clock):
    """Two groups of two, as Unity reports them. A group is rewarded for what both of its members choose."""

    steps, ending = 9, TERMINATED

    def __init__(self):
        super().__init__()
        self.specs = {"Body": BrainSpec("Body", self.sensors, self.actions, grouped=True)}

    def pay(self, actions):
        return super().pay(actions).reshape(2, 2).mean(axis=1).repeat(2)

    def report(self, status, rewards):
        sensors, _ = self.observe()
        own = -0.01 * np.arange(BODIES) * (self.age > 0)
        about = list(range(BODIES)), [status] * BODIES, sensors, (rewards + own).tolist()
        rows = Rows(*about, groups=[1, 1, 2, 2], group_rewards=rewards.tolist())
        return Tick({"Body": rows}, over=status != DECIDES)


class Board(Env):
    """Two players drop stones into five columns, and three side by side win. Two stones lie there at the start."""

    def __init__(self):
        board = Sensor("board", (2, 5, 5), "camera", white=1.0)
        self.specs = {"Player": BrainSpec("Player", (board,), ActionSpec((5,), masked=True), takes_turns=True)}
        self.training_rng = np.random.default_rng(1)

    def reset(self, train_mode=True):
        rng = self.training_rng if train_mode else np.random.default_rng(0)
        self.stones, self.mover = np.zeros((2, 5, 5), np.uint8), 0  # [players, rows, columns]
        for column in rng.integers(5, size=2):
            self.drop(column)
        return self.report([self.mover], DECIDES, [0.0])

    def drop(self, column):
        self.stones[self.mover, self.stones[:, :, column].sum(), column] = 1
        self.mover = 1 - self.mover

    def step(self, actions):
        mover = self.mover
        self.drop(actions["Player"][0, 0])
        own = self.stones[mover]
        won = (own[:, :-2] & own[:, 1:-1] & own[:, 2:]).any()
        if not won and self.stones.sum() < 25:
            return self.report([self.mover], DECIDES, [0.0])
        haste = 1 - 0.01 * float(self.stones.sum())  # so that a score tells how long the game was
        return self.report([mover, self.mover], TERMINATED, [haste * won, -1.0 * won])

    def report(self, players, status, rewards):
        boards = np.array([self.stones[[player, 1 - player]] for player in players])
        masks = np.tile((self.stones[:, -1].sum(axis=0) == 0) | (status != DECIDES), (len(players), 1))
        rows = Rows(players, [status] * len(players), (boards,), rewards, masks, teams=players)
        return Tick({"Player": rows}, over=status != DECIDES)
