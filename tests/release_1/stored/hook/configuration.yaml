format_version: 1
default_settings:
  hyperparameters:
    alpha: 0.02
  trainer_type: tests.release_1.worlds:Hooked
behaviors:
  Grid:
    trainer_type: tests.release_1.worlds:Hooked
    keep_checkpoints: 5
    hyperparameters:
      alpha: 0.02
env_wrappers: []
environment_parameters: {}
env_settings:
  env_path: python:tests.release_1.worlds:Grid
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
  run_id: hook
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
