"""Choosing actions: policies, exploration, and the actor that writes down what comes of them."""
