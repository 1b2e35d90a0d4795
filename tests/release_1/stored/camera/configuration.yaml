format_version: 1
default_settings:
  hyperparameters:
    batch_size: 16
    buffer_init_steps: 50
    buffer_size: 100
    learning_rate: 0.005
    n_step: 1
    tau: 0.05
  mirror:
    discrete_actions:
      '0':
        swap:
        - - 0
          - 1
    observations:
      view:
        flip_axes:
        - 2
  network_settings:
    hidden_units: 8
  reward_signals:
    rnd:
      network_settings:
        hidden_units: 4
behaviors:
  Body:
    hyperparameters:
      samples_per_insert: null
      exploration_steps: null
      learning_rate: 0.005
      learning_rate_schedule: linear
      adam_epsilon: 1.0e-05
      max_grad_norm: 10.0
      batch_size: 16
      buffer_size: 100
      buffer_init_steps: 50
      save_replay_buffer: true
      steps_per_update: 4.0
      target_update_period: 50
      tau: 0.05
      n_step: 1
      double: true
      dueling: true
      huber: true
      huber_threshold: 10.0
      prioritized: true
      priority_exponent: 0.6
      importance_exponent: 0.4
      exploration_schedule: linear
      exploration_initial_eps: 1.0
      exploration_final_eps: 0.02
      action_bins: 7
      cut_at_exploration: true
    network_settings:
      memory: null
      hidden_units: 8
      num_layers: 2
      normalize: true
      encoders: {}
    trainer_type: dqn
    keep_checkpoints: 5
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
      rnd:
        strength: 1.0
        learning_rate: 0.001
        network_settings:
          hidden_units: 4
          num_layers: 2
    mirror:
      observations:
        view:
          swap: []
          negate: []
          flip_axes:
          - 2
          block_size: 1
      discrete_actions:
        '0':
          swap:
          - - 0
            - 1
      continuous_actions:
        swap: []
        negate: []
env_wrappers: []
environment_parameters: {}
env_settings:
  env_path: python:tests.release_1.worlds:Camera
  env_args: []
  base_port: null
  num_envs: 1
  num_areas: null
  timeout_wait: 60.0
  seed: 0
  max_lifetime_restarts: 10
engine_settings:
  no_graphics: false
  time_scale: null
  width: null
  height: null
  quality_level: null
  target_frame_rate: null
  capture_frame_rate: null
checkpoint_settings:
  run_id: camera
  results_dir: results
  initialize_from: null
  resume: false
  force: false
torch_settings:
  device: auto
  threads: null
run_settings:
  steps: 300
  episodes: null
  max_t: 10000
  solved_score: null
  sliding_window_size: 100
  warmup_episodes: 0
  mirror: false
  actors: 0
  ray_address: null
  evaluation_episodes: 10
