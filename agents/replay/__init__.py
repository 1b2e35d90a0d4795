"""The replay buffer: how steps get there, how they are kept, and the batches that are drawn from them."""
