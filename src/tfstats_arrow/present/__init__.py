"""Results for people: summaries, the reference, and rows as text."""
