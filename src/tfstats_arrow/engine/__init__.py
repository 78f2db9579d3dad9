"""The DuckDB side: the connection, the catalog, and the views that every analysis uses."""
