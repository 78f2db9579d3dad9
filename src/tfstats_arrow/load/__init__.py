"""Sources to tables: opens each one, and feeds its messages to the right family."""
