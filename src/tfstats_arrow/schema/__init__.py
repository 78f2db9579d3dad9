"""The way to declare a table, and the tables that several formats fill."""
