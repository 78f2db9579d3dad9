"""Exports sources to a dataset, incrementally and in parallel."""
