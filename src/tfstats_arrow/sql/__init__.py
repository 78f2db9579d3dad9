"""The DuckDB side: documented views, one .sql file a topic, over every table."""
