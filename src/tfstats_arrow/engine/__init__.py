"""Runs SQL over the stores with DuckDB: the connection, the catalog, and the scans of tables and rollups."""
