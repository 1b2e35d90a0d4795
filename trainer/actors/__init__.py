"""Acting on Ray: Ape-X and R2D2 with their actors in other processes, or on other machines."""

from trainer.actors.source import Actors

__all__ = ["Actors"]
