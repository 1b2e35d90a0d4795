"""The metadata episodes in pyproject.toml."""

from setuptools import setup

setup()
