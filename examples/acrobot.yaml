env_settings:
  env_path: gym:Acrobot-v1
default_settings:
  max_steps: 100000
  hyperparameters:
    steps_per_update: 2
    batch_size: 128
    prioritized: false
    exploration_final_eps: 0.05
