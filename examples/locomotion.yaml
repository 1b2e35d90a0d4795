# For many continuous actions, as in Unity's Crawler and Walker. A step costs about twice what it does by default.
default_settings:
  hyperparameters:
    learning_rate: 0.001
    tau: 0.02
    target_entropy: -0.5
  network_settings:
    hidden_units: 256
