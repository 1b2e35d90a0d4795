# Needs: pip install mpe2
env_settings:
  env_path: pettingzoo:mpe2.simple_spread_v4
default_settings:
  max_steps: 90000
  hyperparameters:
    weight_decay: 0.5  # the rewards are noisy, and smaller weights fit less of that noise
  reward_signals:
    extrinsic: {gamma: 0.9}  # an episode lasts 25 decisions, so later rewards are only noise
