"""Finds the sources, tells their kind, and hands each to its format."""
