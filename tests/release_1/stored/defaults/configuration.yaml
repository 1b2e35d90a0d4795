format_version: 1
default_settings:
  network_settings:
    hidden_units: 8
behaviors:
  Forager:
    hyperparameters:
      samples_per_insert: null
      tau: null
      exploration_steps: null
      learning_rate: 0.002
      learning_rate_schedule: linear
      adam_epsilon: 1.0e-05
      max_grad_norm: 10.0
      batch_size: 64
      buffer_size: 100000
      buffer_init_steps: 500
      save_replay_buffer: true
      steps_per_update: 4.0
      target_update_period: 50
      n_step: 3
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
    reward_signals:
      rnd: null
      extrinsic:
        gamma: 0.99
        strength: 1.0
    mirror: null
    trainer_type: dqn
    keep_checkpoints: 5
env_wrappers: []
environment_parameters: {}
env_settings:
  env_path: builtin:sides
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
  run_id: defaults
  results_dir: results
  initialize_from: null
  resume: false
  force: false
torch_settings:
  device: auto
  threads: null
run_settings:
  steps: 900
  episodes: null
  max_t: 10000
  solved_score: null
  sliding_window_size: 100
  warmup_episodes: 0
  mirror: false
  actors: 0
  ray_address: null
  evaluation_episodes: 10
