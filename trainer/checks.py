"""What must hold before brains play or train. Each check raises a `UserError` that names the cure."""

from agents.base import Agent, Prepares
from brains.brain import BrainSet
from brains.changes import SpecChange
from brains.errors import UserError, suggest
from brains.loop.runner import Runner
from brains.ram import check_memory
from trainer.config import RunConfig
from trainer.storage.checkpoint import Checkpoint


def check_brains(brain_set: BrainSet, runner: Runner) -> None:
    """The brains must hold agents, and fit the environment's behaviours."""
    if not isinstance(brain_set, BrainSet):
        raise UserError(f"Pass the brains as BrainSet([Brain(NAME, [agent])]), not a {type(brain_set).__name__}.")
    if not len(brain_set) and not brain_set.factory:
        raise UserError(f"The BrainSet is empty. The behaviours are: {', '.join(runner.specs())}.")
    for agent in brain_set.agents():
        if not isinstance(agent, Agent):
            raise UserError(f"{agent!r} is no agent. Make an instance of a subclass of agents.Agent.")
        names = [name for name, brain in brain_set if any(agent is other for other in brain.agents)]
        if len(names) > 1 and agent.follows_slots:
            raise UserError(
                f"{' and '.join(names)} share one Agent object, which would mix their episodes. Give each its own."
            )
    runner.expect(dict.fromkeys(brain_set.names(), "The BrainSet"))
    for spec in runner.loop.specs.values():
        brain_set.claim(spec)


def check_environment(stored: Checkpoint, runner: Runner) -> None:
    """The environment must have the checkpoint's behaviours, with images of the type and scale of training."""
    advice = "If you changed the Behavior Name, start a new run, with --initialize-from and the old .onnx file."
    runner.expect(dict.fromkeys(stored.names(), str(stored.path)), advice * runner.env.late_specs)
    if runner.env_factory.options.legacy_unity_images:
        return
    cure = "Give the sensor the name and the compression that it had in training."
    if stored.run_config.env_settings.legacy_unity_images:
        cure = "Set env_settings.legacy_unity_images, or pass legacy_unity_images=True to Trainer."
    for name in filter(runner.loop.specs.__contains__, stored.specs):
        change = SpecChange(stored.specs[name], runner.loop.specs[name])
        for before, after in change.pairs.items():
            old, new = change.old.sensors[before], change.new.sensors[after]
            if old.kind == new.kind and (old.floats, old.gain) != (new.floats, new.gain):
                raise UserError(f"{stored.path}: its {name!r} learned to see {old.name!r} on another scale. {cure}")


def check_order(stored: Checkpoint, runner: Runner) -> None:
    """For brains that only play, and so cannot follow a change. Unity orders sensors by name."""
    for name in filter(runner.loop.specs.__contains__, stored.specs):
        if problem := SpecChange(stored.specs[name], runner.loop.specs[name]).mix_up:
            raise UserError(f"{stored.path}: its {name!r} {problem}. Undo the change, or train on with --resume.")


def check_lessons(brain_set: BrainSet, config: RunConfig) -> None:
    """A lesson that waits for no brain would never end."""
    for name, place in config.named_behaviors().items():
        if name not in config.behaviors and name not in brain_set:
            known = suggest(name, brain_set.names())
            raise UserError(f"{place}: a lesson waits for behaviour {name!r}, which has no brain. {known}")


def prepare(brain_set: BrainSet) -> None:
    """Have the agents check their recordings and teams, and see that their replay buffers will fit into memory."""
    agents = [agent for agent in brain_set.agents() if isinstance(agent, Prepares)]
    for agent in agents:
        agent.prepare()
    for brain in brain_set.brains():
        for agent in brain.agents if len(brain.agents) > 1 else ():
            if isinstance(agent, Prepares):
                agent.forgo_team_credit("each of its agents in the game has an Agent object of its own")
    check_memory(sum(agent.bytes_to_come() for agent in agents), "The brains' replay buffers together")


def export_notes(brain_set: BrainSet, runner: Runner) -> list[str]:
    """What Unity will not reproduce. That is no error, but the user should know before training."""
    from trainer.export import unity_notes

    return [note for brain in brain_set.brains() for note in unity_notes(brain, runner.env_factory.wrappers)]
