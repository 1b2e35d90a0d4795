"""How many batches the game's steps have earned the learner."""

from agents.schedule import Schedule
from agents.settings import Hyperparameters

HASTE = 16  # of the `hastened_updates`, so that one body's game does not stand still for them


class Pace:
    def __init__(self, settings: Hyperparameters, schedule: Schedule) -> None:
        self.owed = 0.0  # batches
        self.postponed = False  # until the trainer asks, so that they are learned while the game steps
        self._settings, self._schedule = settings, schedule

    def earn(self, steps: int, inserted: int, updates: int, views: int) -> None:
        """`steps` gave replay `inserted` items. The learner has made `updates`, and makes `views` of them a batch."""
        settings = self._settings
        if settings.samples_per_insert:
            earned = inserted * settings.samples_per_insert / self._schedule.batch_size
        else:
            earned = steps / settings.steps_per_update
        arrears = (settings.hastened_updates - updates) / views - self.owed
        self.owed += max(earned, min(HASTE * earned, arrears))

    @property
    def is_due(self) -> bool:
        return self.owed > 1 - 1e-9  # fractions of a batch may add up to just under one
