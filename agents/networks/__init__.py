"""The networks, from sensors to values."""
