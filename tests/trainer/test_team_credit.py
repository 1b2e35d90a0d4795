"""When team credit is on, where it is refused, and that a whole run works with it."""

from functools import partial

import numpy as np
import pytest

from agents import DQNAgent, Loss, R2D2Agent, SACAgent
from brains import Brain, BrainSet, Experience, States
from brains.errors import UserError
from tests.support.feeding import PLAIN
from tests.support.player import make_build
from tests.support.running import QUICK, SMALL, curve, latest, refused, run
from tests.support.team_games import Sacrifice
from trainer import Trainer
from trainer.config import load_config

SPEC = Sacrifice().specs["Knight"]
PAIR = f"--env pettingzoo:mpe2.simple_reference_v3 {QUICK}"


class OwnLoss(DQNAgent):
    def loss(self, online, target, batch):
        td = online(batch.s_tm1).gather(1, batch.a_tm1)[:, 0] - batch.r_t
        return Loss(td * td, td.detach().abs())


class WithATermForEachRow(DQNAgent):
    def loss(self, online, target, batch):
        own = super().loss(online, target, batch)
        return own._replace(losses=own.losses + online(batch.s_tm1).square().mean(dim=1))


class Undeclared(DQNAgent):
    def loss(self, online, target, batch):
        return Loss(*super().loss(online, target, batch)[:2])


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sizes(agent):
    """The numbers of members that its teams have had."""
    teams = agent.buffer.sampler.replay
    return set((teams.members[: len(teams)] >= 0).sum(axis=1).tolist())


@pytest.mark.parametrize("grouped", [True, False])
def test_it_is_on_for_a_behaviour_that_starts_in_groups(tmp_path, grouped):
    build = make_build(tmp_path, "pair", grouped=grouped)
    said = run(f"train --run-id run --steps 600 {QUICK} --max-t 50 --env", build).stderr
    assert said.count("joined groups after its first step") == (not grouped)
    stored = latest("results/run")["config"]["behaviors"]
    assert {name: section["team_credit"] for name, section in stored.items()} == {"Walker": False, "Lifter": grouped}


def test_an_agent_that_was_stored_without_it_keeps_it_off():
    state, new = DQNAgent(SPEC, team_credit=False).state_dict(), DQNAgent(SPEC)
    assert new.buffer.of_teams
    new.load_state_dict(state)
    assert not new.buffer.of_teams and new.config_section()["team_credit"] is False


@pytest.mark.parametrize(
    ("text", "layers", "expected"),
    [
        ("behaviors: {A: {trainer_type: poca}}", {}, True),
        ("default_settings: {trainer_type: POCA}", {"agents": ["r2d2"]}, True),
        ("behaviors: {A: {trainer_type: ppo}, B: {trainer_type: poca}}", {}, None),
        ("behaviors: {A: {trainer_type: poca, team_credit: false}}", {}, False),
        ("behaviors: {A: {trainer_type: poca}}", {"sets": ["team_credit=false"]}, False),
        ("behaviors: {A: {trainer_type: poca}}", {"agents": ["mine:Agent"]}, None),
        ("behaviors: {A: {trainer_type: poca}}", {"base": {}}, None),  # a stored run keeps what it has
    ],
)
def test_poca_turns_it_on(tmp_path, text, layers, expected):
    (tmp_path / "config.yaml").write_text(text)
    assert load_config(tmp_path / "config.yaml", **layers).behavior("A").team_credit is expected


@pytest.mark.parametrize("base", [DQNAgent, R2D2Agent, SACAgent])
def test_a_loss_that_passes_on_the_result_of_super_keeps_it(base, caplog):
    class Doubling(base):
        def loss(self, online, target, batch):
            own = super().loss(online, target, batch)
            return own._replace(losses=2 * own.losses)

    with Trainer(Sacrifice, progress=False) as trainer:
        agent = Doubling(SPEC, hidden_units=8, buffer_init_steps=50)
        trainer.train(BrainSet([Brain("Knight", [agent])]), steps=200)
    assert agent.buffer.of_teams and agent.num_updates and "without team credit" not in caplog.text


def test_what_cannot_work_is_refused_if_asked_for_and_else_noted(caplog):
    def by_loss(cls, **asked):
        (agent := cls(SPEC, **asked)).prepare()
        return agent

    def by_arrays(**asked):
        agent, seen = DQNAgent(SPEC, **asked), np.zeros((1, 3))
        agent.step(Experience(seen, agent.get_action(seen), [1.0], seen, [True]))
        assert len(agent.replay) == 2
        return agent

    def by_bodies(**asked):
        agents = [DQNAgent(SPEC, **asked) for _ in range(2)]
        with Trainer(partial(Sacrifice, arenas=1), progress=False) as trainer:
            trainer.train(BrainSet([Brain("Knight", agents)]), steps=10)
        return agents[0]

    losses = {partial(by_loss, cls): "does not sum" for cls in (OwnLoss, WithATermForEachRow, Undeclared)}
    for make, reason in {**losses, by_arrays: "arrays", by_bodies: "an Agent object of its own"}.items():
        with pytest.raises(UserError, match=f"team_credit cannot work, as .*{reason}"):
            make(team_credit=True)
        caplog.clear()
        assert not make().buffer.of_teams
        assert "'Knight' learns without team credit" in caplog.text and reason in caplog.text


def test_an_agent_without_replay_refuses_it():
    line = "train --env builtin:sides --steps 10 --agent agents.base:RandomAgent --set team_credit="
    assert "RandomAgent has no team credit" in refused(f"{line}true")
    run(f"{line}false")


def test_an_agent_that_was_never_asked_for_its_actions_still_finds_its_teams():
    agent, seen = DQNAgent(PLAIN, team_credit=True), np.zeros((2, 3))
    for age in range(3):
        before, after = (States.of(PLAIN, seen, age=each) for each in (age, age + 1))
        agent.step(Experience(before, [0, 0], [1.0, 2.0], after, age == 2))
    assert agent.buffer.sampler.replay.frames["reward"][:5].tolist() == [0, 3, 3, 3, 0]


@pytest.mark.parametrize(("section", "expected"), [({}, {2}), ({"self_play": {}}, {1})])
def test_two_like_agents_are_one_team_unless_they_play_against_each_other(section, expected):
    config = {"default_settings": SMALL | section | {"team_credit": True}}
    with Trainer("pettingzoo:mpe2.simple_reference_v3", config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=120)
        assert sizes(*trainer.brain_set.agents()) == expected


def test_in_self_play_only_the_learning_sides_groups_are_teams():
    config = {"default_settings": SMALL | {"self_play": {"save_steps": 50, "team_change": 150}}}
    with Trainer(partial(Sacrifice, sides=2), config=config, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=400)
        (agent,) = trainer.brain_set.agents()
    assert sizes(agent) == {0, 1, 2} and agent.num_updates > 50
    assert len(agent.replay) < 2 * 400


@pytest.mark.parametrize("agent", ["dqn", "apex", "r2d2", "sac", "recurrent_sac"])
def test_it_learns_with_a_mirror_curiosity_and_recordings(agent):
    with Trainer(Sacrifice, config={"default_settings": {"trainer_type": "random"}}, progress=False) as trainer:
        trainer.evaluate(trainer.brain_set, 1, record="steps.npz")
    section = {
        "trainer_type": agent,
        "mirror": {"observations": {"view": {"negate": [0]}}, "discrete_actions": {0: {"swap": [[0, 1]]}}},
        "reward_signals": {"rnd": {}},
        "behavioral_cloning": {"demo_path": "steps.npz"},
    }
    with Trainer(Sacrifice, config={"default_settings": SMALL | section}, progress=False) as trainer:
        trainer.train(trainer.brain_set, steps=200)
        (learner,) = trainer.brain_set.agents()
    assert learner.buffer.of_teams and learner.num_updates > 8
    assert np.isfinite(learner.curiosity.mean_bonus) and learner.learner.optimizers[0].weights.values.isfinite().all()


def test_a_run_with_copies_is_resumed_exported_and_reported(tmp_path):
    def teams():
        return latest("results/run")["brains"][0]["agents"][0]["state"]["replay"]["teams"]

    assert (
        "with team credit" in run(f"train --run-id run --steps 300 --num-envs 2 {PAIR} --set team_credit=true").stderr
    )
    before = teams()
    assert before["members"].shape[1] == 2
    assert "team_credit (True -> False)" in refused("train --run-id run --resume --set team_credit=false")
    run("train --run-id run --resume --steps 500")
    assert teams()["written"] > before["written"]
    assert np.array_equal(teams()["members"][: before["written"]], before["members"])
    assert curve("results/run", "agent", "Policy/Q Value") and curve("results/run", "agent", "Policy/Realised Return")
    run("report results/run")
    assert list(tmp_path.glob("results/run/*.onnx")) and list(tmp_path.glob("results/run/*.html"))
