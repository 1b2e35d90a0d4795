"""The one replay: what was observed, played and paid, and how it gets there."""
