"""Measures a run from outside. Release 1's answers are stored, and the tests ask today's code the same questions."""

import inspect
import json
from pathlib import Path

import numpy as np
import onnxruntime
from click.testing import CliRunner

import agents
import brains
import cli
from agents import DQNAgent, Experience
from brains import Brain, BrainSet, States
from brains.envs import Rows, Tick
from trainer import Trainer

STORED = Path(__file__).parent / "stored"
MORE_STEPS = 80  # for each resume


def command(*arguments):
    result = CliRunner().invoke(cli.main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def load(run, **keywords):
    """Reads `results/<run>`, and never writes to it."""
    return Trainer.load(Path("results", run, "checkpoints", "latest.ckpt"), progress=False, **keywords)


def only_agent(trainer):
    [brain] = trainer.brain_set.brains()
    return brain.agents[0]


def fixed_states(spec, seen):
    """An episode of a few steps for each of a few bodies. `seen` has arrays [steps, bodies, ...]."""
    sensors = [seen[f"obs_{index}"] for index in range(len(spec.sensors))]
    masks = seen.get("action_masks", [None] * len(sensors[0]))
    return [States.of(spec, tuple(each[t] for each in sensors), masks=masks[t], age=t) for t in range(len(masks))]


def greedy(agent, seen):
    """Actions [steps, bodies, width] and Q-values [steps, bodies, choices]."""
    agent.set_mode("eval")
    actions, values = [], []
    for states in fixed_states(agent.spec, seen):
        values.append(agent.q_values(states) if isinstance(agent, DQNAgent) else [])
        actions.append(agent.get_action(states).value)
    agent.set_mode("train")
    return np.array(actions), np.array(values)


def first_sight(trainer):
    """The environment's first observations, scaled as a network gets them."""
    trainer.reset_env(train_mode=False)
    [states] = trainer.get_next_states(trainer.brain_set).values()
    return np.asarray(states)


def evaluation(run, *flags):
    return json.loads(command("evaluate", "--checkpoint", f"results/{run}", "--episodes", 2, "--json", *flags))


def standing(agent):
    """Its settings, counters and schedules."""
    if not isinstance(agent, DQNAgent):
        counters = {"steps": agent.global_step, "episodes": agent.episode, "counts": agent.counts.tolist()}
        counters["updates"] = int(agent.optimizer.state[agent.model.bias]["step"])
        return {"settings": {"alpha": agent.alpha, "gamma": agent.gamma, "lambd": agent.lambd}, "figures": counters}
    metrics, tags = agent.metrics(), ("Policy/Epsilon", "Policy/Learning Rate", "Replay/Frames")
    figures = {tag: metrics[tag] for tag in tags} | {"updates": agent.num_updates}
    return {"settings": agent.settings.model_dump(mode="json"), "figures": figures}


def logged(run):
    lines = Path("results", run, "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines[1:]]


def resume(run, steps):
    command("train", "--run-id", run, "--resume", "--steps", steps)
    with load(run) as trainer:
        return standing(only_agent(trainer))


def model_actions(path, seen):
    """What an exported model plays, [steps, bodies, width]."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    shapes, names = {each.name: each.shape for each in session.get_inputs()}, [o.name for o in session.get_outputs()]
    steps, bodies = seen["obs_0"].shape[:2]
    memory = np.zeros((bodies, *shapes.get("recurrent_in", [0])[1:]), np.float32)
    actions = []
    for t in range(steps):
        feed = {name: each[t] / (255 if each.dtype == np.uint8 else 1) for name, each in seen.items()}
        feed = {"action_masks": np.ones((bodies, shapes["action_masks"][-1])), "recurrent_in": memory} | feed
        feed = {name: feed[name].astype(np.float32).reshape(bodies, *shape[1:]) for name, shape in shapes.items()}
        outputs = dict(zip(names, session.run(names, feed), strict=True))
        memory = outputs.get("recurrent_out", memory)
        kinds = [kind for kind in ("discrete_actions", "continuous_actions") if kind in outputs]
        actions.append(np.hstack([outputs[kind].reshape(bodies, -1) for kind in kinds]))
    return np.array(actions)


def rehearsal(run, name, seen):
    """The mean loss of a few updates from the stored replay, and the change [N] that they make to the Q-values.

    Each batch is many times the replay, so that the result hardly depends on what is drawn.
    """
    hyperparameters = {"batch_size": 4096, "steps_per_update": 0.25, "importance_exponent": 0}
    section = {"hyperparameters": hyperparameters}
    if run == "r2d2":  # with no burn-in, the stored memories count in full
        section = {"trainer_type": "r2d2", "hyperparameters": hyperparameters | {"burn_in": 0, "leftover_memory": 0}}
    with load(run, config={"behaviors": {name: section}}) as trainer:
        agent = only_agent(trainer)
        _, before = greedy(agent, seen)
        agent.set_progress(0)  # the full learning rate, and no importance weights, which one rare draw would sway
        first, second = (states.take([0]) for states in fixed_states(agent.spec, seen)[:2])
        agent.set_mode("eval")
        action = agent.get_action(first).value
        agent.set_mode("train")
        agent.step(Experience(first, action, [0.0], second, [True], [False]))
        loss = agent.metrics()["Losses/Value Loss"]
        _, after = greedy(agent, seen)
    allowed = np.isfinite(before)
    return loss, after[allowed] - before[allowed]


def sampled_steps(agent, batches):
    """Rows of an Ape-X replay: the state, which is unique, then all else that `sample` gives, and the TD error."""
    rows = []
    for _ in range(batches):
        batch = agent.sample()
        parts = [batch[key] for key in ("states", "next_states", "actions", "rewards", "discounts", "terminals")]
        rows.append(np.column_stack([*map(np.asarray, parts), batch["next_states"].masks, agent.get_td_errors(batch)]))
    return np.concatenate(rows).astype(np.float32)


def parameters(function):
    """[name, kind, whether it must be given] for each."""
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, each.default is each.empty and "VAR" not in each.kind.name] for each in found]


def specimens():
    """An instance of each public class that has attributes of its own."""
    with Trainer("builtin:sides", seed=0, progress=False) as trainer:
        spec, hooked = trainer.specs["Forager"], _Idle()
        brain_set = BrainSet([brain := Brain("Forager", [hooked])])
        result = trainer.train(brain_set, n_episodes=1, max_t=3)
        trainer.evaluate(brain_set, n_episodes=1, max_t=3)
    states = States.of(spec, (np.zeros((1, 2)), np.zeros((1, 1))))
    kinds = agents.DQNAgent, agents.ApexAgent, agents.R2D2Agent, agents.RandomAgent
    made = [trainer, result.scores, brain, brain_set, spec, spec.actions, spec.sensors[0], states, agents.Mirror()]
    made += [kind(spec) for kind in kinds] + [brains.Action(np.zeros((1, 1))), hooked.transitions]
    made += [Experience(states, [0], [0.0], states, [True]), Rows([0], [0], states.sensors, [0.0]), Tick({})]
    others = {
        "HookAgent": hooked,
        "evaluation": trainer.evaluation,
        "transition": hooked.transition,
        "train's result": result,
    }
    return {type(each).__name__: each for each in made} | others


class _Idle(agents.HookAgent):
    def act(self, state):
        return 0

    def observe(self, transition):
        self.transition = transition
