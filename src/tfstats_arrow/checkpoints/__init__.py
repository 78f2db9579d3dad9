"""V1 and V2 checkpoints: what they list, and the values of their tensors."""
