# Needs: pip install "gymnasium[box2d]"
env_settings:
  env_path: gym:LunarLander-v3
default_settings:
  max_steps: 100000  # the defaults need no change
