env_settings:
  env_path: gym:Acrobot-v1
default_settings:
  max_steps: 100000
  hyperparameters:
    steps_per_update: 2
    learning_rate_schedule: linear
    importance_schedule: linear
    exploration_schedule: linear
    exploration_final_eps: 0.25
    weight_decay: 0
    averaged_updates: 1
    clip_targets: false
  network_settings:
    num_layers: 3  # the change that counts most
    normalize: false
    layer_norm: false
