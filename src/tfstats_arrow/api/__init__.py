"""The functions of the package's top level."""
