"""Environments of other libraries, behind `Env`."""
