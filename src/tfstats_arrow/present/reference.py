"""The tables, views, macros and columns, explained."""

from tfstats_arrow.errors import Error
from tfstats_arrow.present.rows import Row
from tfstats_arrow.schema import TABLES
from tfstats_arrow.sql.connect import Catalog, connect, sql_type
from tfstats_arrow.sql.views import PUBLIC, VIEWS


def list_tables() -> tuple[list[str], list[Row]]:
    rows: list[Row] = [(table.name, "table", table.doc) for table in TABLES.values()]
    for name, found in PUBLIC.items():
        rows.append(
            (name, "view", found.doc) if name in VIEWS else (name, "macro", f"`{name}{found.arguments}`. {found.doc}")
        )
    return ["name", "type", "description"], rows


def list_columns(name: str) -> tuple[list[str], list[Row]]:
    rows: list[Row]
    if name in TABLES:
        rows = [(column, sql_type(kind), doc) for column, (kind, doc) in TABLES[name].columns.items()]
    elif name in VIEWS:
        query = f"DESCRIBE {name}"
        described = Catalog(connect(None, [])).cursor(query).sql(query).fetchall()
        rows = [(column, kind, VIEWS[name].columns[column]) for column, kind, *_ in described]
    elif name in PUBLIC:  # a macro's types follow from its arguments
        rows = [(column, "", doc) for column, doc in PUBLIC[name].columns.items()]
    else:
        raise Error(f"there is no table or view named {name!r}; there are: {', '.join([*TABLES, *PUBLIC])}")
    return ["name", "type", "description"], rows
