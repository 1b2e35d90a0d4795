# Moving costs reward here, so a car that has not found the flag early learns to stand still.
env_settings:
  env_path: gym:MountainCarContinuous-v0
default_settings:
  max_steps: 50000
  hyperparameters:
    exploration_half_life: 10000
    exploration_persistence: 100
