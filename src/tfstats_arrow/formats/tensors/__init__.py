"""Tensors and their values, whichever file holds them."""
