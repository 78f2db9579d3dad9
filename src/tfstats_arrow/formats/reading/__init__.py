"""Finds the sources, detects their kinds, and hands each to its format."""
