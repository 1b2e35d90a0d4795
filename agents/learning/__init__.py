"""From batches to weights: the learner, how often it updates, and what it learns from beside rewards."""
