"""The config: mlagents-learn's format, extended, with the command line's flags on top."""

from trainer.config.behavior import BehaviorSettings, SelfPlaySettings
from trainer.config.load import load_config
from trainer.config.run import RunConfig
from trainer.config.starter import starter_config
