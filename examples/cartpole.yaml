env_settings:
  env_path: gym:CartPole-v1
default_settings:
  max_steps: 50000  # the defaults need no change
