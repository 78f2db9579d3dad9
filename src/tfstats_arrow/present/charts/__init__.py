"""Queries, drawn as Vega-Lite specifications. `plot` hands them to Altair, and `report` to a browser."""
