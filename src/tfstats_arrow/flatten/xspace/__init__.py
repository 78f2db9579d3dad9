"""A profile (XSpace) to the same tables as a trace."""
