"""Stores tables as a dataset: a folder of Parquet files with a manifest and a ledger."""
