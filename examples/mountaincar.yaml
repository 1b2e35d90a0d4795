env_settings:
  env_path: gym:MountainCar-v0
default_settings:
  max_steps: 120000
  hyperparameters:
    n_step: 5
    steps_per_update: 3
