"""Every export is held to its brain before it is written."""

import logging
from itertools import pairwise

import numpy as np
import pytest
import torch
from onnx import numpy_helper

from agents import DQNAgent, R2D2Agent
from agents.registry import AGENTS
from brains import ActionSpec, Brain, BrainSet, BrainSpec, Experience, Sensor, States, UserError
from tests.trainer.test_export import SPECS, Applies, agreement, exported, lively
from trainer import Trainer, commands
from trainer.export import checking, export_brain, graph
from trainer.models import Model


def breaking(monkeypatch, edit):
    """From now on, `edit(graph)` spoils each model as it is made."""
    make = graph.unity_model

    def broken(*arguments, **keywords):
        edit((model := make(*arguments, **keywords)).graph)
        return model

    monkeypatch.setattr(graph, "unity_model", broken)


def retyped(old, new):
    def edit(body):
        next(node for node in reversed(body.node) if node.op_type == old).op_type = new

    return edit


def forgetful(body):
    [weights] = [each for each in body.initializer if "weight_hh" in each.name]
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 0, weights.name))


def test_an_encoder_that_a_trace_gets_wrong_never_replaces_a_good_file(tmp_path):
    good = exported(lively(DQNAgent, SPECS["discrete"]), tmp_path).read_bytes()
    branching = Applies(lambda x: -x if bool(x.abs().sum() > 0) else x)  # it is traced on zeros
    agent = lively(DQNAgent, SPECS["discrete"], encoder=branching)
    agent.set_weights({name: w * 0 if name.endswith("mean") else w for name, w in agent.get_weights().items()})
    with pytest.raises(UserError, match=r"disagrees with the brain.*another action.*stays as it is"):
        exported(agent, tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [good]


@pytest.mark.parametrize(
    ("kind", "spec", "temperature", "edit", "message"),
    [
        ("r2d2", "discrete", 1, forgetful, "deterministic outputs"),
        ("sac", "continuous", 1, retyped("Tanh", "Softsign"), "deterministic outputs choose another action"),
        ("dqn", "discrete", 2, retyped("Log", "Neg"), "drawn outputs choose another action"),
    ],
)
def test_a_broken_graph_is_not_written(kind, spec, temperature, edit, message, tmp_path, monkeypatch):
    breaking(monkeypatch, edit)
    with pytest.raises(UserError, match=message):
        export_brain(Brain("A", [lively(AGENTS[kind], SPECS[spec])]), tmp_path, temperature=temperature)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("kind", "settings"), [("r2d2", {"dueling": False}), ("sac", {})])
def test_a_tie_may_fall_either_way_but_a_real_lead_may_not(kind, settings, tmp_path, monkeypatch):
    agent = lively(AGENTS[kind], SPECS["discrete"], **settings)
    for each in agent.policy.network.parameters():
        if 4 in each.shape:  # so that all four choices score alike
            each.detach()[:] = each.detach().mean(each.shape.index(4), keepdim=True)
    policy, decide = type(agent.policy), type(agent.policy).decide

    def favour_the_last(share):
        def favouring(*arguments):
            decision = decide(*arguments)
            return decision._replace(scores=decision.scores + decision.scores.abs() * torch.tensor([0, 0, 0, share]))

        monkeypatch.setattr(policy, "decide", favouring)

    favour_the_last(2e-6)
    assert agreement(agent, exported(agent, tmp_path), 4) < 0.6
    for bias in (each for each in agent.policy.network.parameters() if each.shape == (4,)):
        bias.detach()[0] += 0.003
    favour_the_last(0.5)
    with pytest.raises(UserError, match="another action"):
        exported(agent, tmp_path)


def test_the_steps_are_stretches_of_stored_episodes_also_from_a_checkpoint(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with Trainer("gym:CartPole-v1", results_dir=str(tmp_path), run_id="run", progress=False) as trainer:
        agent = R2D2Agent(trainer.specs["CartPole-v1"], hidden_units=8, memory_size=8, buffer_size=150)
        trainer.train(BrainSet([Brain("CartPole-v1", [agent])]), steps=200)
    assert "steps from the replay buffer" in caplog.text
    seen = np.array([states.sensors[0] for states in checking.steps_for(agent, agent.policy).batches])  # [T, N, 4]
    moved = np.diff(seen[..., 0], axis=0)  # a cart moves by its speed, and rests once its episode has ended
    assert (np.isclose(moved, 0.02 * seen[:-1, :, 1], atol=1e-6) | (moved == 0)).all() and (moved[0] != 0).all()

    for expected in ("steps from the replay buffer", "random steps"):
        caplog.clear()
        [path] = commands.export(tmp_path / "run", tmp_path / "models", best=True)
        assert expected in caplog.text and f"has {path.stat().st_size / 1024:.0f} KiB" in caplog.text
        (tmp_path / "run/checkpoints/latest.ckpt").unlink(missing_ok=True)


def test_the_cost_counts_each_weight_of_a_plain_network_once(tmp_path):
    agent = DQNAgent(SPECS["discrete"], hidden_units=10, num_layers=1, dueling=False, layer_norm=False, buffer_size=99)
    assert Model(exported(agent, tmp_path)).graph.multiply_adds == 5 * 10 + 10 * 4


def test_stacked_images_are_put_together_again_from_a_checkpoints_frames():
    spec = BrainSpec("A", (Sensor("eye", (2, 8, 8), "camera", stack=2),), ActionSpec((2,)))
    agent = DQNAgent(spec, hidden_units=4, buffer_size=50, n_step=1)
    seen = [States.of(spec, np.ones((8, 8)) * [[[max(age - 1, 0)]], [[age]]], age=age) for age in range(6)]
    for before, after in pairwise(seen):
        agent.step(Experience(before, agent.get_action(before), 0, after, after is seen[-1]))
    empty = DQNAgent(spec, hidden_units=4, buffer_size=16)
    [states] = checking.steps_for(empty, empty.policy, agent.state_dict()["replay"]).batches
    assert sorted(states.sensors[0][:, :, 0, 0].tolist()) == [[0, 0], [0, 1], [1, 2], [2, 3], [3, 4]]
