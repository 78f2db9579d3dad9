"""The tables, views and columns, explained."""

from tfstats_arrow.errors import Error
from tfstats_arrow.present.rows import Row
from tfstats_arrow.schema import TABLES
from tfstats_arrow.sql.connect import connect, sql_type
from tfstats_arrow.sql.views import VIEWS


def list_tables() -> tuple[list[str], list[Row]]:
    rows: list[Row] = [(table.name, "table", table.doc) for table in TABLES.values()]
    return ["name", "type", "description"], rows + [(view.name, "view", view.doc) for view in VIEWS.values()]


def list_columns(name: str) -> tuple[list[str], list[Row]]:
    rows: list[Row]
    if name in TABLES:
        rows = [(column, sql_type(kind), doc) for column, (kind, doc) in TABLES[name].columns.items()]
    elif name in VIEWS:
        described = connect(None, []).sql(f"DESCRIBE {name}").fetchall()
        rows = [(column, kind, VIEWS[name].columns[column]) for column, kind, *_ in described]
    else:
        raise Error(f"there is no table or view named {name!r}; there are: {', '.join([*TABLES, *VIEWS])}")
    return ["name", "type", "description"], rows
