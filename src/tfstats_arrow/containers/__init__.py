"""Finding files, telling their kind, and opening what wraps the messages."""
