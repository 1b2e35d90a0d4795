"""The algorithms. Each file has its settings, and says which network, policy and loss it uses."""
