import sys
from collections import Counter, defaultdict, deque

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents import Experience, HookAgent, State, Transitions
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Sensor, States, UserError
from brains.envs import DECIDES, TERMINATED, TRUNCATED, Env, Rows, Tick
from tests.support.running import latest, run
from trainer import Trainer


class Count(gymnasium.Env):
    """Shows 0, 1, 2, ... in one array that it overwrites, and pays 1 a step."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    render_mode = "rgb_array"

    def __init__(self, length=3):
        self.length, self.shown, self.closed = length, np.zeros(1, np.float32), False

    def reset(self, seed=None, options=None):
        self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        return self.shown, 1, self.shown[0] == self.length, False, {}

    def render(self):
        return np.full((2, 2, 3), self.shown[0], np.uint8)

    def close(self):
        self.closed = True


class Crowd(Env):
    """Agent b decides every b + 1 ticks, plays 2 + b steps and earns 10^b a step. It sees (b, its episode, its age)."""

    def __init__(self):
        self.specs = {"Crowd": BrainSpec("Crowd", (Sensor("who", (3,)),), ActionSpec((2,)))}
        self.episodes = 0

    def reset(self, train_mode=True):
        self.t, self.bodies = 0, [self.born(body) for body in range(3)]
        return self.report([(seen, DECIDES, 0.0) for seen in self.bodies])

    def born(self, body):
        self.episodes += 1
        return body, self.episodes, 0

    def step(self, actions):
        self.t += 1
        rows = []
        for body, episode, age in list(self.bodies):
            if self.t % (body + 1) == 0:
                seen, reward = (body, episode, age + 1), 10.0**body
                if age + 1 == 2 + body:
                    rows.append((seen, TRUNCATED if body else TERMINATED, reward))
                    seen, reward = self.born(body), 0.0
                self.bodies[body] = seen
                rows.append((seen, DECIDES, reward))
        return self.report(rows)

    def report(self, rows):
        seen, status, rewards = map(list, zip(*rows, strict=True))
        return Tick({"Crowd": Rows([row[0] for row in seen], status, (np.float32(seen),), rewards)})


class Idle(HookAgent):
    def act(self, state):
        return 0


class Diary(Idle):
    def init(self):
        self.events, self.states = ["init"], []

    def reset(self, state):
        self.events.append("reset")

    def act(self, state):
        self.events.append("act")
        self.states.append(state)
        return 1

    def observe(self, transition):
        self.events.append("observe")


EVENTS = "step_begin", "step_end", "episode_begin", "episode_end"
for hook in (f"on_{mode}{event}" for mode in ("", "train_", "test_") for event in EVENTS):
    setattr(Diary, hook, lambda self, hook=hook: self.events.append(hook))


def test_hooks_fire_in_order_and_in_their_mode():
    agent = Diary(env=Count(2), transitions=-1)
    assert agent.train(1) == [2]
    begin, end = ["on_step_begin", "on_train_step_begin"], ["on_step_end", "on_train_step_end"]
    assert agent.events == [
        *["init", "reset", "on_episode_begin", "on_train_episode_begin"],
        *[*begin, "act", "observe", *end] * 2,
        *["on_episode_end", "on_train_episode_end"],
    ]
    agent.events.clear()
    rng = agent.rng.bit_generator.state
    assert agent.test(1) == [2]
    step = ["on_test_step_begin", "act", "on_test_step_end"]
    assert agent.events == ["reset", "on_test_episode_begin", *step * 2, "on_test_episode_end"]
    assert (agent.training, agent.episode, agent.global_step, len(agent.transitions)) == (True, 1, 2, 2)
    assert agent.rng.bit_generator.state == rng and not agent.env.closed


def test_counters_and_limits():
    class Counting(Idle):
        def on_step_end(self):
            self.parameters.append((self.episode, self.episode_step, self.global_step))

    agent = Counting(transitions=-1, parameters=[])
    assert agent.train(5, Count(9), max_steps=5, max_episode_steps=2) == [2, 2]
    assert agent.parameters == [(1, 1, 1), (1, 2, 2), (2, 1, 3), (2, 2, 4), (3, 1, 5)]
    assert agent.transitions.get()[4].tolist() == [False, True, False, True, True]
    assert agent.run(0) == [] and agent.run(-1, max_steps=9, render=True) == [9]
    assert agent.picture[0, 0, 0] == 9


def test_stacks_start_afresh_and_what_is_stored_is_a_copy():
    class Vandal(Diary):
        def act(self, state):
            action = super().act(state.copy())
            state += 50
            return action

        def observe(self, transition):
            transition.next_state[:] = -1

    agent = Vandal(state=3, transitions=4)
    agent.train(2, Count())
    assert np.squeeze(agent.states).tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2]] * 2
    states, actions, rewards, after, dones = agent.transitions.get()
    assert states[..., 0].tolist() == [[0, 1, 2], [0, 0, 0], [0, 0, 1], [0, 1, 2]]
    assert after[..., 0].tolist() == [[1, 2, 3], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert (actions.tolist(), rewards.dtype, dones.tolist()) == ([1] * 4, float, [True, False, False, True])


def test_states_have_the_form_that_gymnasium_gives():
    class Doubled(State):
        calls = 0

        def preprocess(self, observation):
            self.calls += 1
            return observation * 2

    def first_state(env, **settings):
        agent = Diary(**settings)
        agent.train(1, env, max_episode_steps=3)
        return agent.states[0], agent.transitions.get()[3]

    assert type(first_state("gym:FrozenLake-v1")[0]) is int
    assert first_state("gym:FrozenLake-v1", state=2)[0].tolist() == [0, 0]
    assert first_state("gym:CartPole-v1")[0].shape == (4,)
    state, batch = first_state("gym:Blackjack-v1", state=2)
    assert list(state) == ["0", "1", "2"] and batch["0"].shape == (1, 2)
    assert first_state(Count(), state=(form := Doubled(2)))[1].tolist() == [[[4], [6]]] and form.calls == 4


def test_sampling_is_uniform_and_keeps_rows_together():
    agent = Idle(transitions=Transitions(5), seed=0)
    assert [len(column) for column in (*agent.transitions.get(), *agent.transitions.sample(3))] == [0] * 10
    agent.train(1, Count(8))
    counts = Counter()
    for _ in range(300):
        states, _, _, after, dones = agent.transitions.sample(2)
        assert states[0] != states[1] and (after == states + 1).all() and (dones == (after[:, 0] == 8)).all()
        counts.update(states[:, 0].tolist())
    assert sorted(counts) == [3, 4, 5, 6, 7] and min(counts.values()) > 90
    assert len(agent.transitions.sample(99)[0]) == 5
    agent.transitions.reset()
    assert not len(agent.transitions)


@pytest.mark.parametrize("copies", [1, 2])
def test_several_agents_never_mix_their_histories(copies):
    class Checker(Idle):
        ended = 0

        def act(self, state):
            body, episode, age = state[-1]
            assert state.tolist() == [[body, episode, max(age - 1, 0)], [body, episode, age]]
            assert (self.slot // copies, self.episode_step) == (body, age)
            return 0

        def on_episode_end(self):
            states, _, rewards, _, dones = self.transitions.get()
            self.transitions.reset()
            steps = self.episode_step
            assert states[:, 1].tolist() == [[*states[0, 0, :2], age] for age in range(steps)]
            assert dones.tolist() == [False] * (steps - 1) + [True]
            assert self.compute_returns(rewards, 1).tolist() == [rewards[0] * n for n in range(steps, 0, -1)]
            self.ended += 1

    agent = Checker(state=2, transitions=-1)
    with Trainer(Crowd, 0, progress=False, num_envs=copies) as trainer:
        brain_set = BrainSet([Brain("Crowd", [agent])])
        trainer.train(brain_set, n_episodes=2, max_t=9)
        counters = agent.episode, agent.global_step, agent.ended
        trainer.evaluate(brain_set, 2)
    assert agent.ended >= 14 and counters == (agent.episode, agent.global_step, agent.ended)
    assert not len(agent.transitions)


def test_outside_hooks_get_gives_episode_after_episode_and_returns_stop_between_them():
    agent = Idle(transitions=-1, gamma=1)

    def check(brain_set, transitions, t):
        rows = transitions["Crowd"]
        columns = (rows[key] for key in ("states", "actions", "rewards", "next_states", "dones", "truncated"))
        agent.step(Experience(*columns))
        states, _, rewards, _, dones = agent.transitions.get()
        episodes = states[:, 1]
        assert dones[:-1].tolist() == (episodes[1:] != episodes[:-1]).tolist()
        expected = [rewards[t:][episodes[t:] == episodes[t]].sum() for t in range(len(episodes))]
        assert agent.compute_returns(rewards / 2).tolist() == [value / 2 for value in expected]

    with Trainer(Crowd, 0, progress=False) as trainer:
        trainer.train(BrainSet([Brain("Crowd", [agent])]), n_episodes=2, max_t=9, step_agents_fn=check)
    assert len(agent.transitions) == agent.global_step == 2 * (9 + 4 + 3)
    assert set(agent.transitions.sample(99)[2]) == {1, 10, 100}


def test_warmup_records_and_fires_nothing():
    agent = Diary(transitions=-1)
    with Trainer(Count(), 0) as trainer:
        trainer.warmup(BrainSet([Brain("Count", [agent])]), 2)
    assert (agent.events, agent.episode, len(agent.transitions)) == (["init"], 0, 6)


def test_a_loop_of_your_own_may_pass_plain_arrays():
    agent = Diary(state=2, transitions=-1)
    agent.spec = BrainSpec("A", (Sensor("x", (1,)),), ActionSpec((2,)))
    for x in (1, 2, 3, 7):
        agent.step(Experience(np.array([x]), agent.get_action(np.array([x])), 1, np.array([x + 1]), x == 3))
    assert np.squeeze(agent.states).tolist() == [[1, 1], [1, 2], [2, 3], [7, 7]] and agent.episode == 2


def test_worked_returns_targets_and_advantages():
    agent, dones = Idle(gamma=0.5, lambd=0.5), [0, 1, 0]
    assert agent.compute_returns([1, 1, 1]).tolist() == [1.75, 1.5, 1]
    assert agent.compute_returns(torch.tensor([1, 1, 1]), 0.25, dones).tolist() == [1.25, 1, 1]
    data = np.array([0, 1, 0]), None, np.array([1, 2, 3]), np.array([1, 2, 1]), np.array(dones)
    table = np.array([1, 3, 100])
    for values in (table, dict(enumerate(table)), lambda states: torch.tensor(table[states])[:, None]):
        targets, deltas = agent.compute_td_zero(data, values)
        assert (targets.tolist(), deltas.tolist()) == ([2.5, 2, 4.5], [1.5, -1, 3.5])
    assert agent.compute_td_zero(data, table, [0, 0, 0], 1)[0].tolist() == [3, 0, 3]
    assert agent.compute_gae([2, 1, 4], dones).tolist() == [2.25, 1, 4]


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1, max_size=12), st.floats(0, 1))
def test_gae_runs_from_the_td_error_to_the_return_less_the_value(steps, gamma):
    rewards, dones = map(np.array, zip(*steps, strict=True))
    dones[-1] = True
    agent, states = Idle(gamma=gamma), np.arange(len(steps))
    _, deltas = agent.compute_td_zero((states, None, rewards, states + 1, dones), np.sin)
    np.testing.assert_allclose(agent.compute_gae(deltas, dones, lambd=0), deltas)
    returns = agent.compute_returns(rewards, dones=dones)
    np.testing.assert_allclose(agent.compute_gae(deltas, dones, lambd=1), returns - np.sin(states), atol=1e-9)


def test_epsilon_greedy_explores_by_one_over_the_episode_and_never_in_tests():
    agent = Idle(seed=0)

    def share(values, *epsilon):
        return np.mean([agent.epsilon_greedy(values, *epsilon) for _ in range(1000)])

    agent.episode = 4
    assert share([1, 0]) == pytest.approx(1 / 8, abs=0.04) and share([1, 0], 0) == 0
    assert share([1, 0], 1) == pytest.approx(0.5, abs=0.06) == share([1, 1], 0)
    agent.set_mode("eval")
    assert share(torch.tensor([0.0, 1], requires_grad=True), 1) == 1


@pytest.mark.parametrize("epsilon", [0, 1])
def test_epsilon_greedy_keeps_to_each_bodys_mask(epsilon):
    class Chooser(HookAgent):
        def act(self, state):
            return self.epsilon_greedy([9, 2, 1, 0, 9], epsilon)

    spec = BrainSpec("A", (Sensor("x", (1,)),), ActionSpec((3, 2), masked=True))
    masks = np.array([[0, 1, 1, 1, 0], [1, 0, 0, 1, 1]] * 30, bool)
    actions = Chooser(seed=0).get_action(States.of(spec, np.zeros(60), masks=masks)).value
    assert set(map(tuple, actions[::2])) == ({(1, 0), (2, 0)} if epsilon else {(1, 0)})
    assert set(map(tuple, actions[1::2])) == ({(0, 0), (0, 1)} if epsilon else {(0, 1)})


@pytest.mark.parametrize("action", [None, 2, -1, 0.5, [0, 1], "left"])
def test_a_wrong_action_is_named(action):
    agent = Idle()
    agent.act = lambda state: action
    with pytest.raises(UserError, match=r"Idle\.act returned .* discrete 2"):
        agent.train(1, Count())


def test_mistakes_are_explained():
    for settings in ({"state": -1}, {"state": "4"}, {"transitions": 1.5}, {"gamma": 2}):
        with pytest.raises(UserError, match=f"{next(iter(settings))} must be"):
            Idle(**settings)
    for arguments, message in {
        (1,): "no environment",
        (-1, Count): "never end",
        (1, "builtin:pond"): "several",
    }.items():
        with pytest.raises(UserError, match=message):
            Idle().train(*arguments)
    agent = Idle()
    assert len(agent.train(1, "gym:Pendulum-v1", max_episode_steps=2)) == 1
    with pytest.raises(UserError, match="does not fit"):
        agent.test(1, Count())


def test_a_seed_gives_one_run_whatever_is_tested_between():
    def starts(seed, tests):
        agent = Idle(env="gym:CartPole-v1", transitions=-1, seed=seed)
        for _ in range(2):
            agent.train(1, max_episode_steps=1)
            agent.test(tests)
        return agent.transitions.get()[0][:, 0].tolist()

    assert starts(0, 0) == starts(0, 1) != starts(1, 0) and len(set(starts(0, 0))) == 2


def test_a_hook_may_run_a_test():
    class Examined(Idle):
        def on_episode_end(self):
            self.parameters.append((self.test(1, Count(5)), self.slot, len(self.transitions)))

    agent = Examined(transitions=-1, parameters=[])
    assert agent.train(2, Count()) == [3, 3] and agent.parameters == [([5], 0, 3), ([5], 0, 6)]


def test_two_behaviours_cannot_share_one_as_their_slots_would_clash():
    agent = Idle()
    with Trainer("builtin:duel", env_args=["opposed=true"]) as trainer, pytest.raises(UserError, match="share one"):
        trainer.warmup(BrainSet([Brain(name, [agent]) for name in trainer.specs]), 1)


class Hoarder(Idle):
    def __init__(self, rate=0.1, **settings):
        super().__init__(**settings)
        self.rate = rate

    def init(self):
        self.net, self.scale = torch.nn.Linear(1, 1), torch.ones(1, requires_grad=True)
        self.optimizer = torch.optim.Adam([*self.net.parameters(), self.scale], self.rate)
        self.table, self.recent, self.seen = defaultdict(lambda: np.zeros(2)), deque(maxlen=2), set()
        self.stream = iter(())

    def observe(self, transition):
        self.optimizer.zero_grad()
        (self.net(torch.from_numpy(transition.state)) * self.scale).square().backward()
        self.optimizer.step()
        self.table[transition.state.tobytes(), 1] += self.rng.random()
        self.recent.append(self.global_step)
        self.seen.add(self.episode)
        self.alpha *= 0.5
        self.parameters["sum"] = self.parameters.get("sum", 0) + 1

    def all(self):
        weights = [tensor.detach().numpy() for tensor in (*self.net.parameters(), self.scale)]
        return weights, dict(self.table), list(self.recent), self.seen, self.alpha, self.parameters, self.episode


def test_a_checkpoint_makes_the_agent_again_and_it_carries_on_alike(tmp_path, caplog):
    agent = Hoarder(0.3, transitions=Transitions(7), alpha=np.float32(0.5))
    with Trainer(Count(), 0, progress=False) as trainer:
        brain_set = trainer.train(BrainSet([Brain("Count", [agent])]), n_episodes=2).brain_set
        path = trainer.save(tmp_path / "a.ckpt")
        trainer.save(tmp_path / "b.ckpt")
        trainer.train(brain_set, n_episodes=2)
    assert caplog.text.count("leave out") == caplog.text.count("self.stream, which holds a tuple_iterator") == 1
    with Trainer.load(path, Count(), progress=False) as trainer:
        [again] = trainer.train(trainer.brain_set, n_episodes=2).brain_set.agents()
    np.testing.assert_equal(again.all(), agent.all())
    assert (again.transitions.size, again.episode) == (7, 4) and again.table["new"].shape == (2,)


def test_a_changed_setting_beats_the_stored_one_and_an_unsavable_one_is_named(caplog):
    class Own(State):
        pass

    agent = Hoarder(env=Count(), alpha=1, gamma=0.5, parameters={"a": 1}, state=Own())
    agent.train(1)
    again = Hoarder(env=Count(), alpha=1, gamma=0.9, parameters={"a": 2})
    again.load_state_dict(agent.state_dict())
    assert (again.alpha, again.gamma, again.parameters) == (1 / 8, 0.9, {"a": 2, "sum": 3})
    assert agent.keywords() == {"alpha": 1, "gamma": 0.5, "parameters": {"a": 1}}
    assert "the argument 'state'" in caplog.text


def test_the_command_line_trains_resumes_and_evaluates_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])  # as for a console script
    (tmp_path / "mine.py").write_text(
        "from agents import HookAgent\n"
        "class Mine(HookAgent):\n"
        "    def act(self, state):\n"
        "        return self.epsilon_greedy([0] * len(self.mask))\n"
    )

    def attributes():
        [brain] = [brain for brain in latest("results/a")["brains"] if brain["name"] == "Fish"]
        return brain["agents"][0]["state"]["attributes"]

    mine = "--agent Fish=mine:Mine --agent Frog=random --set Fish.hyperparameters.gamma=0.5"
    said = run(f"train {mine} --steps 300 --run-id a --env builtin:pond")
    first, _, second = attributes(), run("train --resume --run-id a --steps 600"), attributes()
    assert 0 < first["global_step"] < second["global_step"] <= 2.1 * first["global_step"] and second["gamma"] == 0.5
    assert second["episode"] == 2 * first["episode"]
    run("evaluate --checkpoint results/a --episodes 1")
    assert "Mine has none of" in said.stderr
    del sys.modules["mine"]
