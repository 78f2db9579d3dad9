"""The tools with which readers turn decoded columns into the rows of tables."""
