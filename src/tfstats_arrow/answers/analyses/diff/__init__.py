"""This package finds what changed between two runs or two checkpoints."""
