import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from agents.mirror import Mirror
from brains.envs import EnvOptions, FrameStack, open_env
from brains.envs.scenes import Duel, Pond
from brains.envs.wrappers.builtin import wrap
from brains.errors import UserError
from trainer.symmetry.check import check_mirror


def check(env, name, seed=0, steps=5000, observations=(), **sections):
    """The verdict on the mirror that the scene declares, with the given parts replaced."""
    declared = env.mirrors.get(name, {})
    sections["observations"] = {**declared.get("observations", {}), **dict(observations)}
    [verdict] = check_mirror(env, {name: Mirror(**{**declared, **sections})}, steps=steps, seed=seed)
    return verdict


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("scene", ["pond", "sides", "duel", "memory"])
def test_declared_mirrors_are_accepted(scene, seed):
    env = open_env(f"builtin:{scene}", EnvOptions(seed=seed))
    verdicts = check_mirror(
        env, {name: Mirror(**mirror) for name, mirror in env.mirrors.items()}, steps=4000, seed=seed
    )
    assert [verdict.brain for verdict in verdicts if verdict.ok] == list(env.specs)
    for verdict in verdicts:
        assert "cannot see" in str(verdict)
        assert ("mostly untested" in str(verdict)) == (scene == "sides")


@pytest.mark.parametrize(
    ("slip", "culprit", "advice"),
    [
        ({"observations": {"body": {}}}, "body[0]", "negate"),
        ({"observations": {"eyes": {}}}, "eyes", "[0, 2]"),
        ({"observations": {"eyes": {"flip_axes": [0]}}}, "eyes", "[2]"),
        ({"discrete_actions": {}}, "action branch 0", "[1, 2]"),
    ],
)
def test_a_slip_in_the_fishs_mirror_is_named(slip, culprit, advice):
    verdict = check(Pond(), "Fish", **slip)
    assert (verdict.ok, verdict.suspects) == (False, (culprit,))
    assert advice in verdict.advice
    assert culprit in str(verdict)


def test_slips_are_found_in_masks_in_stacks_and_in_lopsided_data():
    assert "mask of branch 0" in check(Pond(), "Frog", observations={"pad": {}}).suspects
    assert "action branch 0" in check(open_env("builtin:sides"), "Forager", discrete_actions={}).suspects
    assert check(wrap(Duel(), [FrameStack(2)]), "Player").ok
    assert not check(wrap(Duel(), [FrameStack(2)]), "Player", observations={"court": {"negate": [0, 1, 2, 3, 4]}}).ok


def test_values_that_never_arise_are_pointed_out():
    verdict = check(Pond(), "Fish", observations={"body": {"negate": [0, 1]}})
    assert verdict.unseen == ("body[1]",)
    assert "Check by hand body[1]" in str(verdict)


class Slide(gymnasium.Env):
    """A puck on a line, pushed by a continuous action and seen as a number or through a camera."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, camera=False, start=0.0, wind=0.0, goal=0.0):
        self.camera, self.start, self.wind, self.goal = camera, start, wind, goal
        self.observation_space = spaces.Box(0, 255, (40, 60, 3), np.uint8) if camera else spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.start + self.np_random.uniform(-0.5, 0.5), 0
        return self.view(), {}

    def step(self, action):
        self.place = np.tanh(self.place + 0.3 * action[0] + self.wind + 0.05 * self.np_random.normal())
        self.age += 1
        return self.view(), -abs(self.place - self.goal), False, self.age == 6, {}

    def view(self):
        if not self.camera:
            return [self.place]
        glow = 255 * np.exp(-20 * (np.linspace(-1, 1, 60) - self.place) ** 2)
        return np.broadcast_to(glow[:, None].astype(np.uint8), (40, 60, 3))


@pytest.mark.parametrize(
    ("world", "negated_actions", "suspect"),
    [
        ({"start": -0.45}, [0], None),
        ({}, [], "continuous action 0"),
        ({"wind": 0.05}, [0], "observation[0]"),
        ({"goal": 0.3}, [0], "reward"),
        ({"camera": True, "start": -0.3}, [0], None),
        ({"camera": True}, [], "continuous action 0"),
    ],
)
def test_a_lopsided_start_is_told_from_lopsided_rules(world, negated_actions, suspect):
    rule = {"flip_axes": [2]} if world.get("camera") else {"negate": [0]}
    sections = {"observations": {0: rule}, "continuous_actions": {"negate": negated_actions}}
    verdict = check(open_env(Slide(**world)), "Slide", steps=2000, **sections)
    assert verdict.ok if suspect is None else suspect in verdict.suspects


def test_what_cannot_be_checked_is_not_passed():
    short = check(Pond(), "Fish", steps=300)
    assert not short.ok
    assert "too little data" in str(short)
    with pytest.raises(UserError, match="changes nothing"):
        check_mirror(Duel(), {"Player": Mirror()}, steps=1500)

    with pytest.raises(UserError, match="Did you mean 'Fish'"):
        check_mirror(Pond(), {"fish": Mirror()})
    late = Pond()
    late.late_specs = True
    [absent] = check_mirror(late, {"Heron": Mirror()}, steps=100)
    assert not absent.ok
    assert "never appeared" in str(absent)
