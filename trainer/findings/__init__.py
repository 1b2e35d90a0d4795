"""The classic mistakes in a game, found from its steps: those of random play, or those that training makes anyway."""

from trainer.findings.checkup import Checkup, check_game
from trainer.findings.lookout import Lookout
from trainer.findings.watcher import Finding

__all__ = ["Checkup", "Finding", "Lookout", "check_game"]
