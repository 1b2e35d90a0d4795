# MiniGrid's DoorKey, from its image alone: pip install minigrid
env_settings:
  env_path: gym:MiniGrid-DoorKey-5x5-v0
env_wrappers:
  - select_sensors: {keep: [image]}
default_settings:
  max_steps: 1e5
