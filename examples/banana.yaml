# Udacity's Banana collector, a 2018 build (API-4): 37 floats, 4 actions, 300 steps an episode.
# UNTRIED on the real build. The protocol was tested on a stand-in, and these settings are a starting point.
#
#   trainer train examples/banana.yaml --env Banana_Linux/Banana.x86_64
behaviors:
  BananaBrain:
    trainer_type: dqn
    max_steps: 300000
    hyperparameters:
      learning_rate: 5e-4
      batch_size: 64
      buffer_size: 100000
      steps_per_update: 4
      exploration_steps: 60000
      exploration_final_eps: 0.01
    network_settings: {hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.99}
run_settings:
  solved_score: 13  # the course's goal, as the mean of 100 episodes
  sliding_window_size: 100
