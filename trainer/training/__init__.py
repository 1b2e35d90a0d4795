"""The training loop, and what it consults: the run's state, evaluation, lessons and self-play."""
