"""Your own algorithm, written for one body, as a few hooks."""
