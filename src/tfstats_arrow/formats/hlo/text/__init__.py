"""This package parses the text that XLA prints of a program and its buffers, into an HloProto."""
