# Atari's Pong, seen as its last four frames in grey at 84 x 84: pip install ale-py
env_settings:
  env_path: gym:ALE/Pong-v5
env_wrappers:
  - grey
  - resize: {height: 84, width: 84}
  - frame_stack: {frames: 4}
  - reward_clip: {min_r: -1, max_r: 1}
default_settings:
  max_steps: 2e6
