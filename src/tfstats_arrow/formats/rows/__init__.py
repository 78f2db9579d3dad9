"""Decoded columns to the rows of tables."""
