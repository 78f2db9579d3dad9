"""Keeps integers exact on the way to pandas, and marks the tables that the API returns."""

import json

import pyarrow as pa

_MARK = "tfstats"


def pandas_metadata(schema: pa.Schema) -> dict[str, str]:
    """Return metadata that makes `to_pandas` use Int64.

    It would otherwise make floats of a column with a NULL, and round our times to 256 ns.
    """
    columns = [
        {"name": field.name, "field_name": field.name, "pandas_type": "int64", "numpy_type": "Int64", "metadata": None}
        for field in schema
        if field.type == pa.int64()
    ]
    return {"pandas": json.dumps({"index_columns": [], "columns": columns})}


def with_exact_integers(rows: pa.Table) -> pa.Table:
    """Return the rows as a result of the API. Its metadata, which a filter or a slice keeps, also marks it as ours."""
    return rows.replace_schema_metadata({**pandas_metadata(rows.schema), _MARK: "result"})


def is_result(rows: pa.Table) -> bool:
    return _MARK.encode() in (rows.schema.metadata or {})
