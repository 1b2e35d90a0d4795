# The pond's fish, with its mirror written out.
env_settings:
  env_path: builtin:pond
behaviors:
  Fish:
    mirror:
      observations:
        eyes: {flip_axes: [0, 2]}  # [positions, channels, eyes]
        body: {negate: [0]}
      discrete_actions:
        0: {swap: [[1, 2]]}  # the left and the right turn
