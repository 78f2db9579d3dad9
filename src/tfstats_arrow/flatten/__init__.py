"""Decoded columns to finished tables."""
