# For Hopper and HalfCheetah, which can settle on a poor gait after random actions that are held for many steps.
default_settings:
  hyperparameters:
    exploration_persistence: 1
