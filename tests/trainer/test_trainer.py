"""`Trainer` as a script uses it."""

import gymnasium
import numpy as np
import pytest
from PIL import Image

import trainer as package
from agents import Action, Agent, ApexAgent, DQNAgent, R2D2Agent, RandomAgent
from brains import Brain, BrainSet, UserError
from brains.envs import FrameStack, RewardClip
from tests.support.running import SMALL, curve, latest, plain
from tests.support.scripted import Echo, Scripted, echoes, lockstep
from trainer import Scores, Trainer, multi_agent_step_agents_fn, multi_agent_step_episode_agents_fn
from trainer.training.evaluation import Evaluation


def scripted(**lengths):
    env = Scripted(lockstep(**lengths))
    return Trainer(env, progress=False), env, echoes(*lengths)


def brains_for(trainer, kind=DQNAgent, **settings):
    return BrainSet([Brain(name, [kind(spec, **SMALL, **settings)]) for name, spec in trainer.specs.items()])


def states_of(brain_set):
    return plain([agent.state_dict() for agent in brain_set.agents()])


def test_train_with_the_default_callbacks():
    trainer, env, brain_set = scripted(A=[2, 4], B=[3])
    result = trainer.train(brain_set, n_episodes=3)
    assert (result.brain_set, result.scores.scores, result.episodes) == (brain_set, [4.0] * 3, 3)
    agent = brain_set["A"].agents[0]
    assert agent.episodes == [1, 2, 3]
    assert [experience.t_step for experience in agent.experiences] == [1, 2, 3, 4] * 3
    assert env.resets == [True] * 3


def test_all_eight_callbacks_in_their_order(capsys):
    trainer, env, brain_set = scripted(A=[2, 4], B=[3])
    steps, episodes, sums = [], [], []

    def step_agents(brains, transitions, t):
        steps.append((t, transitions["A"]["rewards"].tolist(), transitions["A"]["actions"].tolist()))

    def preprocess(actions):
        for action in actions["A"]:
            action.value += 500  # in place, which must not reach what the agents are taught
        return package.default_preprocess_brain_actions_for_env_fn(actions)

    _, scores, count, _ = trainer.train(
        brain_set,
        200,
        10,
        50,
        2,
        step_agents,
        lambda brains, episode: episodes.append(episode),
        lambda rewards: rewards * 10,
        lambda by_brain: sums.append(plain(by_brain)) or by_brain["A"].max(),
        preprocess,
        np.any,
        lambda episode, score, scores: f"#{episode} made {score} of {len(scores)}",
        lambda scores: sum(scores.scores),
    )
    assert (scores.scores, count, episodes) == ([40.0] * 5, 5, [1, 2, 3, 4, 5])
    assert steps[:2] == [(1, [1, 2], [[0], [1]]), (2, [1, 2], [[10], [11]])]
    assert sums[0] == plain({"A": np.array([20.0, 40.0]), "B": np.array([20.0])})
    assert env.played[:3] == [("A", 0, 500), ("A", 1, 501), ("B", 0, 0)]
    assert not brain_set["A"].agents[0].experiences
    assert "#5 made 40.0 of 5" in capsys.readouterr().err


def test_the_multi_agent_callbacks_add_the_joint_state_and_action():
    trainer, _, brain_set = scripted(A=[2, 2], B=[2])
    callbacks = {
        "step_agents_fn": multi_agent_step_agents_fn,
        "step_episode_agents_fn": multi_agent_step_episode_agents_fn,
    }
    trainer.train(brain_set, n_episodes=1, **callbacks)
    for agent in brain_set.agents():
        last = agent.experiences[-1]
        assert last.joint_state.tolist() == last.joint_action.tolist() == [10, 11, 10]
        assert last.joint_next_state.tolist() == [25, 26, 25]
        assert agent.episodes == [1]
    with Trainer("builtin:pond") as pond, pytest.raises(UserError, match="decide together"):
        pond.train(brains_for(pond), n_episodes=1, **callbacks)


@pytest.mark.parametrize(("solved_score", "episodes"), [(0, 3), (2, 3), (2.01, 7), (None, 7)])
def test_a_task_is_solved_only_on_a_full_window(solved_score, episodes):
    trainer, _, brain_set = scripted(A=[2])
    assert trainer.train(brain_set, solved_score, n_episodes=7, sliding_window_size=3).episodes == episodes


def test_a_run_says_once_that_most_episodes_are_cut(caplog):
    trainer, _, brain_set = scripted(A=[2, 2, 9])
    trainer.train(brain_set, n_episodes=3, max_t=3)
    assert "max_t" not in caplog.text
    trainer.train(brain_set, n_episodes=3, max_t=1)
    trainer.evaluate(brain_set, max_t=1)
    assert caplog.text.count("Most episodes are cut at max_t = 1") == 2


def test_each_brain_stops_at_its_own_budget_and_the_run_when_all_have():
    config = {"behaviors": {"A": {"max_steps": 5}, "B": {"max_steps": 9}}}
    brain_set = echoes("A", "B")
    Trainer(Scripted(lockstep(A=[4], B=[4])), config=config, progress=False).train(brain_set)
    first, second = brain_set.agents()
    assert (len(first.experiences), len(first.watched), len(second.experiences)) == (5, 4, 9)
    assert first.training
    assert brain_set["A"].learning


def test_warmup_fills_replay_and_nothing_learns():
    with Trainer("builtin:pond") as trainer:
        brain_set = brains_for(trainer, normalize=False)
        agent = brain_set["Fish"].agents[0]
        before = plain(agent.get_weights())
        trainer.warmup(brain_set, n_episodes=2, max_t=10)
    assert agent.replay.items == 2 * 10 * 16
    assert (agent.num_updates, agent.limiter.steps, agent.warming_up) == (0, 0, False)
    assert plain(agent.get_weights()) == before


@pytest.mark.parametrize("kind", [DQNAgent, ApexAgent, R2D2Agent])
def test_evaluate_changes_nothing(kind):
    with Trainer("builtin:pond", progress=False) as trainer:
        brain_set = brains_for(trainer, kind, normalize=True, rnd={})
        trainer.train(brain_set, steps=700, max_t=10)
        before = states_of(brain_set)
        trainer.evaluate(brain_set, n_episodes=2, max_t=20)
        assert states_of(brain_set) == before
        trainer.train(brain_set, steps=100, max_t=10)
        assert states_of(brain_set) != before


def test_evaluate_averages_all_its_episodes_and_teaches_nobody():
    trainer, env, brain_set = scripted(A=[2])
    scores = iter([1, 2, 6])
    _, mean = trainer.evaluate(
        brain_set,
        3,
        episode_reward_accumulation_fn=lambda _: next(scores),
        sliding_window_size=1,
        preprocess_brain_actions_for_env_fn=lambda _: {"A": [7]},
    )
    agent = brain_set["A"].agents[0]
    assert (mean, agent.experiences, agent.episodes, len(agent.watched)) == (3, [], [], 6)
    assert (env.resets, {action for _, _, action in env.played}) == ([False] * 3, {7})


@pytest.mark.parametrize(("count", "quantile"), [(2, 12.706), (4, 3.182), (10, 2.262), (31, 2.042)])
def test_the_interval_is_students(count, quantile):
    scores = np.arange(count, dtype=float)
    expected = quantile * scores.std(ddof=1) / count**0.5
    assert Evaluation(scores={"A": scores.tolist()}).interval("A") == pytest.approx(expected, rel=0.005)


def test_an_own_loop_on_gymnasium_stores_every_step():
    with Trainer("gym:CartPole-v1") as trainer:
        brain_set = brains_for(trainer)
        (name,), (agent,), total = brain_set.names(), brain_set.agents(), 0
        for _ in range(12):
            trainer.reset_env(train_mode=True)
            states = trainer.get_next_states(brain_set)
            for t in range(1, 501):
                results = trainer.step(brain_set, states)
                assert np.array_equal(results[name]["states"], states[name])
                package.default_step_agents_fn(brain_set, results, t)
                states, total = {name: results[name]["next_states"]}, total + 1
                if results[name]["dones"].all():
                    break
    assert agent.replay.items == total
    assert agent.num_updates > 0


def test_feeding_next_states_back_carries_on_through_endings():
    trainer, env, brain_set = scripted(A=[2, 3])
    trainer.reset_env(train_mode=False)
    states = trainer.get_next_states(brain_set)
    for _ in range(13):
        results = trainer.step(brain_set, states)
        states = {name: rows["next_states"] for name, rows in results.items()}
    assert [action for _, _, action in env.played] == [10 * (t % 12) + body for t in range(13) for body in (0, 1)]
    assert env.resets == [False, False]
    assert not brain_set["A"].agents[0].experiences


def test_an_own_loop_follows_brains_with_different_periods():
    with Trainer("builtin:pond") as trainer:
        brain_set, counts = brains_for(trainer), {"Fish": 0, "Frog": 0}
        states = trainer.get_next_states(brain_set)
        for _ in range(10):
            results = trainer.step(brain_set, states, random_actions=True)
            states = {name: rows["next_states"] for name, rows in results.items()}
            counts = {name: count + len(results[name]["rewards"]) for name, count in counts.items()}
    assert counts == {"Fish": 160, "Frog": 80}


def test_own_states_replace_what_the_waiting_rows_observe():
    trainer, env, brain_set = scripted(A=[5, 5])
    states = trainer.get_next_states(brain_set)
    assert brain_set.get_actions(states)["A"][0].value.tolist() == [[0], [1]]
    assert brain_set.get_random_actions(states)["A"][0].value.shape == (2, 1)
    results = trainer.step(brain_set, {"A": np.asarray(states["A"]) + 100})
    assert results["A"]["states"][:, 0].tolist() == [action for _, _, action in env.played] == [100, 101]
    with pytest.raises(UserError, match="2 waiting rows, but got 1 states"):
        trainer.step(brain_set, {"A": np.zeros((1, 1))})


class Bare(Agent):
    def get_action(self, state):
        return Action(np.zeros(len(state), int))

    def step(self, experience):
        pass


class Unchained(Bare):
    def __init__(self):
        self.count = 0


def test_an_agent_needs_only_get_action_and_step(tmp_path):
    class Local(Bare):
        pass

    for kind in (Bare, Unchained, Local):
        with Trainer("gym:CartPole-v1", run_id=kind.__name__, results_dir=tmp_path, progress=False) as trainer:
            brain_set = BrainSet([Brain(name, [kind()]) for name in trainer.specs])
            trainer.warmup(brain_set, 1)
            assert trainer.train(brain_set, n_episodes=2).episodes == 2
            assert 8 <= trainer.evaluate(brain_set, 2)[1] <= 11  # always pushing left
    with Trainer.load(tmp_path / "Unchained") as trainer:
        assert type(trainer.brain_set.agents()[0]) is Unchained
    with pytest.raises(UserError, match="cannot import"):
        Trainer.load(tmp_path / "Local")


@pytest.mark.parametrize("kind", ["dqn", "r2d2", "by hand"])
def test_the_same_seed_gives_the_same_run(kind):
    def outcome(seed):
        config = {"default_settings": SMALL | {"trainer_type": "r2d2" if kind == "r2d2" else "dqn"}}
        with Trainer("builtin:pond", seed, config=config, num_envs=2, progress=False) as trainer:
            brain_set = brains_for(trainer) if kind == "by hand" else trainer.brain_set
            return trainer.train(brain_set, steps=900, max_t=8).scores.scores, states_of(brain_set)

    assert outcome(1) == outcome(1) != outcome(2)


def test_agents_learn_from_clipped_rewards_while_scores_stay_raw(tmp_path):
    place = {"run_id": "run", "results_dir": tmp_path, "progress": False}
    with Trainer(gymnasium.make("CartPole-v1"), wrappers=[RewardClip(), FrameStack(2)], **place) as trainer:
        brain_set = brains_for(trainer)
        scores = trainer.train(brain_set, n_episodes=5).scores.scores
    (name,), (agent,) = brain_set.names(), brain_set.agents()
    tags = ("Cumulative Reward", "Learning Reward", "Episode Length")
    raw, learned, length = (curve(tmp_path / "run", name, f"Environment/{tag}")[0][1] for tag in tags)
    assert raw == length == 2 * learned == pytest.approx(np.mean(scores))
    assert set(agent.replay.frames["reward"].tolist()) == {0, 0.5}
    with pytest.raises(UserError, match="environment object"):
        Trainer.load(tmp_path / "run")
    with Trainer.load(tmp_path / "run", gymnasium.make("CartPole-v1"), learning=False) as trainer:
        assert trainer.specs[name].sensors[0].size == 8
        assert trainer.evaluate(trainer.brain_set, 1)[1] >= 8


def test_an_agent_that_never_stops_exploring_is_judged_on_greedy_play(tmp_path):
    class Explorer(Echo):
        explores_forever = True

    def train(run_id, solved_score):
        brain_set = BrainSet([Brain("A", [Explorer()])])
        score = {"episode_reward_accumulation_fn": lambda _: float(not brain_set.agents()[0].training)}
        with Trainer(Scripted(lockstep(A=[2])), run_id=run_id, results_dir=tmp_path, progress=False) as trainer:
            return trainer.train(brain_set, solved_score, n_episodes=100, sliding_window_size=3, **score)

    solved = train("solved", 1)
    assert solved.episodes == 5
    assert set(solved.scores.scores) == {0}
    assert train("unsolved", 2).episodes == 100
    assert curve(tmp_path / "unsolved", "A", "Evaluation/Cumulative Reward") == [(200, 2)]
    assert latest(tmp_path / "unsolved")["run"]["best"] == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda t: Trainer(num_env=2), "no setting 'num_env'. Did you mean 'num_envs'"),
        (lambda t: Trainer(resume=True), "needs the run_id"),
        (lambda t: t.specs["Fsh"], "Did you mean 'Fish'"),
        (lambda t: t.train(BrainSet()), "empty. The behaviours are: Fish, Frog"),
        (lambda t: t.train([Brain("Fish", [RandomAgent()])]), "not a list"),
        (lambda t: t.train(BrainSet([Brain("Fish", [object()])])), "subclass of agents.Agent"),
        (lambda t: t.train(echoes("Fsh")), "Did you mean 'Fish'"),
        (lambda t: t.train(BrainSet([Brain("Fish", [DQNAgent(t.specs["Frog"])])])), "does not fit this environment"),
        (lambda t: t.train(t.brain_set, max_t=0), "max_t must be at least 1"),
        (lambda t: t.train(t.brain_set, sliding_window_size=0), "at least one episode"),
        (lambda t: t.evaluate(t.brain_set, 0), "at least one episode"),
        (lambda t: t.save(), "Say where to save"),
        (lambda t: echoes("Fish", "Fish"), "two brains named"),
        (lambda t: Brain("Fish", []), "needs an agent"),
        (lambda t: Brain("Fish", RandomAgent()), "in a list"),
        (lambda t: t.mirrors["fish"], "no mirror for 'fish'. Did you mean 'Fish'"),
        (lambda t: Trainer(env_args="drift=0"), "^The arguments: env_settings.env_args: must be a list"),
        (lambda t: t.evaluate(t.brain_set, 1, 2, episode_reward_accumulation_fn=lambda s: s["Fish"]), "one number"),
    ],
)
def test_a_mistake_in_a_script_gets_its_cure(call, words):
    with Trainer("builtin:pond") as trainer, pytest.raises(UserError, match=words):
        call(trainer)


def test_two_brains_cannot_share_an_agent_that_follows_episodes():
    trainer, _, _ = scripted(A=[2], B=[2])
    agent = DQNAgent(trainer.specs["A"], **SMALL)
    with pytest.raises(UserError, match="A and B share one Agent object"):
        trainer.warmup(BrainSet([Brain("A", [agent]), Brain("B", [agent])]))


def test_scores_slide_and_plot(tmp_path):
    scores = Scores(2)
    assert np.isnan(scores.get_mean_sliding_scores())
    blank = np.asarray(Image.open(scores.save_plot(tmp_path / "new" / "blank.png")))
    for score in (1, 2, 6):
        scores.add(score)
    assert (scores.scores, scores.get_mean_sliding_scores()) == ([1, 2, 6], 4)
    assert not np.array_equal(np.asarray(Image.open(scores.save_plot(tmp_path / "scores.png"))), blank)
    assert "$\\frac{" in scores.save_plot(tmp_path / "scores.svg", title="$\\frac{$").read_text()


class Surprising(gymnasium.Wrapper):
    """CartPole whose steps bring what its reset did not."""

    def __init__(self, reward, info):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.surprise = reward, info

    def step(self, action):
        observation, _, terminated, truncated, _ = self.env.step(action)
        return observation, self.surprise[0], terminated, truncated, self.surprise[1]


@pytest.mark.parametrize(
    ("reward", "info", "message"),
    [(np.inf, {}, "infinite value in its reward"), (1.0, {"action_mask": [1, 0]}, "none at its first reset")],
)
def test_what_a_wrapper_or_replay_would_hide_is_refused(reward, info, message):
    trainer = Trainer(Surprising(reward, info), wrappers=[RewardClip()], progress=False)
    with trainer, pytest.raises(UserError, match=message):
        trainer.train(trainer.brain_set, n_episodes=1)
