# For Unity's GridWorld. Its episodes are a few steps long, and an agent that walks to and fro sees too few layouts.
behaviors:
  GridWorld:
    hyperparameters:
      exploration_final_eps: 0.25
      exploration_persistence: 1
      n_step: 1
    reward_signals:
      extrinsic: {gamma: 0.9}
