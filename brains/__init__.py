"""Who acts in which environment: specs, step types, brains, the acting loop and environments."""

from brains.brain import Brain, BrainSet
from brains.errors import EnvError, UserError
from brains.specs import ActionSpec, BrainSpec, Sensor
from brains.steps import Action, Experience, States

__all__ = [
    "Action",
    "ActionSpec",
    "Brain",
    "BrainSet",
    "BrainSpec",
    "EnvError",
    "Experience",
    "Sensor",
    "States",
    "UserError",
]
