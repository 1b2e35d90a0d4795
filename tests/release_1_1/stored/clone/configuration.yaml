format_version: 2
default_settings:
  behavioral_cloning:
    demo_path: teacher.npz
  hyperparameters:
    batch_size: 16
    buffer_init_steps: 50
    buffer_size: 300
    target_update_period: 7
  network_settings:
    hidden_units: 8
  trainer_type: dqn
behaviors:
  Body:
    trainer_type: dqn
    keep_checkpoints: 5
    hyperparameters:
      learning_rate: 0.002
      learning_rate_schedule: decay
      learning_rate_half_life: 10000
      adam_epsilon: 1.0e-05
      weight_decay: 0.1
      averaged_updates: 1000
      max_grad_norm: 10.0
      batch_size: 16
      batch_doubles_after: 0
      buffer_size: 300
      buffer_init_steps: 50
      hastened_updates: 0
      save_replay_buffer: true
      steps_per_update: 4.0
      n_step: null
      prioritized: true
      recency: 0.0
      priority_exponent: 0.6
      importance_exponent: 0.4
      importance_schedule: decay
      clip_targets: true
      exploration_schedule: decay
      exploration_half_life: 2000
      exploration_min_steps: 0
      exploration_persistence: 1
      exploration_initial_eps: 1.0
      exploration_final_eps: 0.02
      exploration_against_rivals: 2.0
      target_update_period: 7
      double: true
      dueling: true
      huber: true
      huber_threshold: 10.0
      action_bins: 7
      cut_at_exploration: true
      samples_per_insert: null
      tau: null
      exploration_steps: null
      advantage_learning: null
    network_settings:
      hidden_units: 8
      num_layers: 2
      normalize: true
      subtract_mean_image: true
      layer_norm: true
      gate: true
      encoders: {}
      board: false
      memory: null
    reward_signals:
      extrinsic:
        gamma: null
        strength: 1.0
      rnd: null
    behavioral_cloning:
      demo_path:
      - /srv/game/teacher.npz
      strength: 1.0
      steps: 20000
    team_credit: false
    mirror: null
env_wrappers: []
environment_parameters: {}
env_settings:
  env_path: null
  env_args: []
  base_port: null
  num_envs: 1
  num_areas: null
  timeout_wait: 60.0
  seed: 0
  max_lifetime_restarts: 10
  reset_each_episode: false
  pictures_by_dtype: false
engine_settings:
  no_graphics: false
  time_scale: null
  width: null
  height: null
  quality_level: null
  target_frame_rate: null
  capture_frame_rate: null
checkpoint_settings:
  run_id: clone
  results_dir: results
  initialize_from: null
  resume: false
  force: false
  trust: false
torch_settings:
  device: auto
  threads: null
run_settings:
  steps: 60
  episodes: null
  max_t: 10000
  solved_score: null
  sliding_window_size: 100
  warmup_episodes: 0
  mirror: false
  actors: 0
  ray_address: null
  evaluation_episodes: 10
