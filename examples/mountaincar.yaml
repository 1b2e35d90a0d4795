env_settings:
  env_path: gym:MountainCar-v0
default_settings:
  max_steps: 120000  # the defaults need no change
