env_settings:
  env_path: gym:Acrobot-v1
default_settings:
  defaults_from: "1.0"  # with which the rest was tuned
  max_steps: 100000
  hyperparameters:
    steps_per_update: 2
    exploration_final_eps: 0.25
  network_settings:
    num_layers: 3  # the change that counts most
    normalize: false
