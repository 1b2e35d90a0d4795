"""A first config for an environment, to be edited."""

from collections.abc import Mapping
from typing import Any

from agents.settings import DEFAULT_MAX_STEPS
from brains.specs import BrainSpec
from trainer.config.load import load_config
from trainer.config.parameters import behavior_name
from trainer.config.reader import dump


def starter_config(specs: Mapping[str, BrainSpec], env: str | None = None) -> str:
    """Commented YAML with a section for each behaviour. Until it is edited, it changes no default."""
    lines = [
        "# Train with: trainer train THIS_FILE" + ("" if env else " --env ENV"),
        "# Remove a # to change a setting. Add --print-config to see them all.",
        *(["env_settings:", f"  env_path: {_quoted(env)}", ""] if env else [""]),
        "behaviors:",
    ]
    for name, spec in {behavior_name(name): spec for name, spec in specs.items()}.items():
        agent: Any = load_config().behavior(name, spec=spec).agent  # of the algorithm that `auto` chooses
        described = "".join(character if character.isprintable() else " " for character in str(spec))
        lines += [
            f"  {_quoted(name)}:",
            f"    # {described}",
            "    trainer_type: auto  # the algorithm: sac for continuous actions, else dqn; r2d2 has a memory",
            f"    # max_steps: {DEFAULT_MAX_STEPS}  # decisions to train for, over all agents",
            "    hyperparameters:",
            f"      # learning_rate: {agent.hyperparameters.learning_rate}  # lower is steadier, and slower",
            f"      # n_step: {agent.hyperparameters.n_step}  # higher helps if rewards come late",
            *["      # action_smoothing: 1  # steadier continuous actions"] * bool(spec.actions.ranges),
            "    network_settings:",
            f"      # hidden_units: {agent.network_settings.hidden_units}  # fewer makes a smaller model",
            f"      # num_layers: {agent.network_settings.num_layers}",
            "    reward_signals:",
            "      # extrinsic: {gamma: 0.99}  # higher looks further ahead",
            "      # rnd: {}  # curiosity, for rare rewards",
        ]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    """`text` on one line, in quotes if YAML needs them."""
    return dump(text).splitlines()[0]
