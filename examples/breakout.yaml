# MinAtar's Breakout: pip install minatar
env_settings:
  env_path: gym:MinAtar/Breakout-v1
default_settings:
  defaults_from: "1.0"  # with which the rest was tuned
  max_steps: 5e5
  hyperparameters:
    learning_rate: 5e-4
    steps_per_update: 8
    target_update_period: 100
    exploration_final_eps: 0.01
  network_settings:
    num_layers: 1
