# MinAtar's Breakout: pip install minatar
env_settings:
  env_path: gym:MinAtar/Breakout-v1
default_settings:
  max_steps: 5e5
