# Needs: pip install "gymnasium[box2d]"
env_settings:
  env_path: gym:LunarLander-v3
default_settings:
  max_steps: 100000
  hyperparameters:
    steps_per_update: 2
    batch_size: 128
    prioritized: false
  reward_signals:
    extrinsic: {gamma: 0.995}  # with less, hovering looks nearly as good as landing
