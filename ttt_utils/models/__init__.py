"""Source models: the network, checkpoints, training and memory."""
