"""How many batches the game's steps have earned the learner."""

from agents.settings import Hyperparameters


class Pace:
    def __init__(self, settings: Hyperparameters) -> None:
        self.owed = 0.0  # batches
        self.postponed = False  # until the trainer asks, so that they are learned while the game steps
        self._settings = settings

    def earn(self, steps: int, inserted: int) -> None:
        """`steps` gave replay `inserted` items."""
        settings = self._settings
        if ratio := getattr(settings, "samples_per_insert", None):
            self.owed += inserted * ratio / settings.batch_size
        else:
            self.owed += steps / settings.steps_per_update

    @property
    def is_due(self) -> bool:
        return self.owed > 1 - 1e-9  # fractions of a batch may add up to just under one
