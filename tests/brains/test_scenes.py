import copy

import numpy as np
import pytest

from agents.replay.mirror import Reflection
from agents.settings import Mirror
from brains.envs import DECIDES, TERMINATED, TRUNCATED, EnvOptions, Sampler, open_env
from brains.envs.opening import scene_defaults
from brains.envs.scenes import SCENES, pond, sparse
from brains.errors import UserError


def scene(name, *keywords, seed=0):
    return open_env(f"builtin:{name}", EnvOptions(seed=seed, env_args=keywords))


def play(env, ticks, policy=lambda name, sensors, random: random):
    """By behaviour, each finished episode as (score, decisions, status, team).

    The policy may keep the random actions.
    """
    rng, episodes, running = np.random.default_rng(0), {name: [] for name in env.specs}, {}
    tick = env.reset()
    for _ in range(ticks):
        actions = {}
        for name, rows in tick.rows.items():
            for row, (body, status, reward) in enumerate(zip(rows.ids, rows.status, rows.rewards, strict=True)):
                score, decisions = running.pop((name, body), (0, 0))
                assert decisions or (status == DECIDES and reward == 0)
                if status == DECIDES:
                    running[name, body] = score + reward, decisions + 1
                else:
                    episodes[name].append((score + reward, decisions, status, rows.teams[row] if rows.teams else 0))
            deciding = np.equal(rows.status, DECIDES)
            masks = None if rows.masks is None else rows.masks[deciding]
            random = env.specs[name].actions.random(rng, deciding.sum(), masks)
            random = random[:, 0] if random.shape[1] == 1 else random
            chosen = policy(name, [array[deciding] for array in rows.sensors], random)
            actions[name] = np.reshape(chosen, (len(random), -1))
        tick = env.step(actions)
    return {name: np.array(finished) for name, finished in episodes.items()}


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_keeps_the_contract(name):
    env, seen = scene(name), []

    def watch(brain, sensors, random):
        for sensor, array in zip(env.specs[brain].sensors, sensors, strict=True):
            assert (array.shape[1:], array.dtype) == (sensor.shape, np.float32)
            assert np.isfinite(array).all()
        seen.append(sensors[0].sum())
        return random

    assert all(len(episodes) >= env.arenas for episodes in play(env, 106, watch).values())
    image = env.render()
    assert (image.dtype, image.shape[2]) == (np.uint8, 3)
    assert len(np.unique(image)) > 10
    assert scene_defaults(f"builtin:{name}")["behaviors"].keys() == env.specs.keys()

    first = list(seen)
    seen.clear()
    play(scene(name), 106, watch)
    assert seen == first


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_never_changes_what_it_has_sent(name):
    env, rng = scene(name), np.random.default_rng(0)
    ticks = [env.reset()]
    kept = copy.deepcopy(ticks)
    for _ in range(12):
        rows = ticks[-1].rows
        ticks.append(env.step({n: env.specs[n].actions.random(rng, rows[n].status.count(DECIDES)) for n in rows}))
        kept.append(copy.deepcopy(ticks[-1]))
    for tick, twin in zip(ticks, kept, strict=True):
        for brain, rows in tick.rows.items():
            np.testing.assert_equal((rows.sensors, rows.masks), (twin.rows[brain].sensors, twin.rows[brain].masks))


class MirroredPond(pond.Pond):
    def directions(self, shape):
        return super().directions(shape).conj()


def test_the_fish_in_a_mirrored_pond_plays_the_mirrored_episode():
    plain, mirrored, rng = pond.Pond(seed=3), MirroredPond(seed=3), np.random.default_rng(0)
    reflection = Reflection(Mirror(**plain.mirrors["Fish"]), plain.specs["Fish"])
    ticks, rewards = (plain.reset(), mirrored.reset()), set()
    for _ in range(130):
        rows, twin = (tick.rows["Fish"] for tick in ticks)
        for expected, actual in zip(reflection.sensors(rows.sensors), twin.sensors, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-7)
        assert not np.allclose(rows.sensors[0], twin.sensors[0])
        assert rows.rewards == twin.rewards
        rewards.update(rows.rewards)
        turns, sit = rng.integers(3, size=(16, 1)), np.zeros((16, 1), int)
        ticks = (
            plain.step({"Fish": turns, "Frog": sit}),
            mirrored.step({"Fish": reflection.actions(turns), "Frog": sit}),
        )
    assert rewards >= {-1, 0, 1}


def hunt(sensors):
    appeal = (sensors[0] * np.array([1, -1, -0.05])[:, None]).sum(axis=2)  # [N, positions, eyes]
    pull = (appeal**3 * np.angle(pond.GAZES)).sum(axis=(1, 2)) / (abs(appeal**3).sum(axis=(1, 2)) + 1e-12)
    return np.where(abs(pull) < 0.2, 0, np.where(pull > 0, 1, 2))


def hop(sensors):
    pads = sensors[1].argmax(axis=1)
    flies = pond.PADS[pads] + 2 * (sensors[0] @ [1, 1j])
    reachable = np.linalg.matrix_power(np.eye(20) + 0.001 * pond.AIMS.any(axis=1), 8)  # larger for nearer pads
    nearness = reachable[pond.LANDING[pads], abs(flies[:, None] - pond.PADS).argmin(axis=1)[:, None]]
    return np.where(pond.CAN_HOP[pads], nearness, 0).argmax(axis=1)


def test_the_pond_rewards_skill():
    def scores(policy):
        return {
            name: episodes.mean(axis=0) for name, episodes in play(scene("pond", "arenas=128"), 101, policy).items()
        }

    chance = scores(lambda name, sensors, random: random)
    skilled = scores(lambda name, sensors, _: hunt(sensors) if name == "Fish" else hop(sensors))
    assert abs(chance["Fish"][0]) < 1
    assert skilled["Fish"][0] > 7
    assert chance["Frog"][0] < 1.5
    assert 14 < skilled["Frog"][0] < 18
    assert chance["Fish"][1:3].tolist() == [100, TRUNCATED]
    assert chance["Frog"][1:3].tolist() == [50, TRUNCATED]


def test_the_frogs_masks_forbid_exactly_the_water():
    rows = scene("pond", "arenas=200").reset().rows["Frog"]
    places = pond.PADS[rows.sensors[1].argmax(axis=1)]
    np.testing.assert_array_equal(rows.masks, np.isin(places[:, None] + pond.HOPS, pond.PADS))
    assert not rows.masks.all()


@pytest.mark.parametrize("delay", [0, 8, 30])
def test_memory_rewards_recalling_the_cue(delay):
    cues = np.zeros(16, int)

    def recall(name, sensors, random):
        lamps = sensors[0]
        cues[:] = np.where(lamps[:, :2].any(axis=1), lamps[:, 1], cues)
        return np.where(lamps[:, 2], cues, random)

    episodes = play(scene("memory", f"delay={delay}"), 70, recall)["Recaller"]
    assert (episodes[:, :3] == [1, delay + 2, TERMINATED]).all()


def test_memory_shows_nothing_of_the_cue_or_of_actions_after_the_first_decision():
    views = []

    def act_on_the_cue(name, sensors, random):
        views.append(sensors[0])
        return sensors[0][:, 1].astype(int)

    episodes = play(scene("memory", "arenas=2000"), 11, act_on_the_cue)["Recaller"]
    assert [len(np.unique(view, axis=0)) for view in views[:10]] == [2] + [1] * 9
    assert episodes[:, 0].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("side", "going_left"), [("left", {1}), ("right", {0}), ("both", {0, 1})])
def test_sides_rewards_walking_to_the_food(side, going_left):
    def score(policy):
        return play(scene("sides", f"side={side}", "arenas=1000"), 9, policy)["Forager"][:, 0]

    assert score(lambda name, sensors, _: 1 + sensors[0].argmax(axis=1)).min() == 1
    assert set(score(lambda name, sensors, random: 0 * random + 1)) == going_left
    assert 0.1 < score(lambda name, sensors, random: random).mean() < 0.2


def test_sparse_rewards_only_those_who_follow_the_whole_corridor():
    way = np.resize(sparse.WINDING, 27)
    episodes = play(scene("sparse"), 70, lambda name, sensors, _: way[sensors[0].argmax(axis=1)])["Explorer"]
    assert (episodes[:, :3] == [1, 26, TERMINATED]).all()
    episodes = play(scene("sparse", "arenas=2000"), 105)["Explorer"]
    assert (episodes[:, 2] == TERMINATED).mean() < 0.002
    assert episodes[:, 0].mean() == pytest.approx(0.01, abs=0.003)
    for action in range(4):
        episodes = play(scene("sparse"), 105, lambda *given, a=action: 0 * given[2] + a)["Explorer"]
        assert episodes[:, 0].max() < 0.06


def test_reach_rewards_18_5_for_going_straight_and_nothing_for_random_play():
    episodes = play(scene("reach"), 41, lambda name, sensors, _: sensors[0] / 0.2)["Hand"]
    np.testing.assert_allclose(episodes[:, :3], [[18.5, 20, TRUNCATED]] * 16, atol=1e-4)
    assert -3 < play(scene("reach", "arenas=500"), 21)["Hand"][:, 0].mean() < 0


def test_the_hand_with_a_mirrored_target_plays_the_mirrored_episode():
    plain, mirrored, rng = scene("reach"), scene("reach"), np.random.default_rng(0)
    reflection = Reflection(Mirror(**plain.mirrors["Hand"]), plain.specs["Hand"])
    plain.reset(), mirrored.reset()
    mirrored.targets = -plain.targets.conj()
    for _ in range(19):
        actions = plain.specs["Hand"].actions.random(rng, 8)
        rows = plain.step({"Hand": actions}).rows["Hand"]
        twin = mirrored.step({"Hand": reflection.actions(actions)}).rows["Hand"]
        np.testing.assert_array_equal(reflection.sensors(rows.sensors), twin.sensors)
        assert rows.rewards == twin.rewards


def defend(court):
    own, ball, slope, x, speed = court[:, [0, 2, 4, 5, 6]].T
    landing = 1 - abs((ball + slope * (x + 1) + 1) % 4 - 2)  # folded at the walls
    gap = np.where(speed < 0, landing, 0) - own
    return np.where(abs(gap) < 0.075, 0, np.where(gap > 0, 1, 2))


@pytest.mark.parametrize("opposed", [False, True])
@pytest.mark.parametrize("skilled_team", [0, 1])
def test_in_the_duel_one_policy_beats_random_play_from_either_side(opposed, skilled_team):
    env = scene("duel", f"opposed={opposed}", "arenas=64")

    def policy(name, sensors, random):
        return np.where(env.teams(name) == skilled_team, defend(sensors[0]), random)

    episodes = np.concatenate(list(play(env, 100, policy).values()))
    assert list(env.specs) == (["West", "East"] if opposed else ["Player"])
    assert episodes[:, 0].sum() == 0
    assert (episodes[episodes[:, 3] == skilled_team, 0] == 1).mean() > 0.95


def test_even_perfect_duellists_seldom_draw():
    episodes = play(scene("duel", "arenas=64"), 250, lambda name, sensors, _: defend(sensors[0]))["Player"]
    assert (episodes[:, 0] == 0).mean() < 0.05
    assert abs(episodes[episodes[:, 3] == 0, 0].mean()) < 0.25


def test_parameters_take_effect_at_each_reset():
    env = scene("memory")
    env.set_parameters({"delay": Sampler("uniform", (2, 12))})
    lengths = {play(env, 16)["Recaller"][0, 1] for _ in range(8)}
    assert len(lengths) > 2
    assert lengths <= set(range(4, 15))
    with pytest.raises(UserError, match="Did you mean 'delay'"):
        env.set_parameters({"dely": 3})
    env.set_parameters({"delay": -1})
    with pytest.raises(UserError, match="from 0 to 1000"):
        env.reset()
