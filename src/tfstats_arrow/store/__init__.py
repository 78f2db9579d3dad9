"""Tables as a folder of Parquet files."""
