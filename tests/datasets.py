"""Ways to compare a dataset with what it should hold."""

import json
import warnings

import duckdb
from support import CPU, event, op, rows, step, trace_event, write

import tfstats_arrow as tfs
from tfstats_arrow.formats import TABLES

HOMES = {next(iter(table.columns)): name for name, table in reversed(TABLES.items())}
KEYS = ["source_id", "step_id", "device_id", "node_id", "cost_node_id", "graph_id", "graph_node_id", "tensor_id"]


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfs.InputWarning)
        return function(*arguments, **options)


def content(db, leave_out=()):
    """Every row. An id is replaced by the row that it stands for, since ids depend on the order of reading."""
    meaning, found = {key: {None: None} for key in KEYS}, {}
    for name, table in TABLES.items():
        found[name] = []
        for row in quietly(getattr, db, name).to_pylist():
            own = next((key for key in KEYS if HOMES[key] == name), None)
            cells = [
                meaning[column][cell] if column in KEYS else cell
                for column, cell in row.items()
                if column not in (own, *leave_out) and (column in KEYS or column not in table.keys)
            ]
            found[name].append(repr(cells))
            if own:
                assert row[own] not in meaning[own], f"{own} repeats"
                meaning[own][row[own]] = hash(found[name][-1])
        found[name].sort()
    return found


def assert_holds(dataset, *inputs):
    """It equals a read of the inputs, to us and to a plain reader, and has no other files."""
    db = tfs.read(dataset)
    assert content(db) == content(quietly(tfs.read, *inputs))
    assert_tidy(dataset)


def assert_tidy(dataset):
    manifest = json.loads((dataset / "_tfstats.json").read_text())
    listed = {f"{table}/{part['name']}" for table, parts in manifest["parts"].items() for part in parts}
    found = {path.relative_to(dataset).as_posix() for path in dataset.rglob("*")}
    found = {path for path in found if not path.startswith("_set-aside")}
    assert found == {"_tfstats.json", manifest["ledger"], manifest["spare"], *TABLES, *listed}


def plain_count(dataset, table):
    return duckdb.sql("SELECT count(*) FROM read_parquet(?)", params=[f"{dataset}/{table}/**/*.parquet"]).fetchall()[0][
        0
    ]


def steps_of(db):
    return [number for (number,) in rows(db, "SELECT step FROM steps ORDER BY step")]


def graph(*names):
    return tfs.messages.GraphDef(node=[{"name": name, "op": "NoOp"} for name in names])


def graphed_event(number, *names):
    return trace_event(number, partition_graphs=[graph(*names or ["a"])])


def summary_event(number, *, first):
    """As TensorFlow 1 writes them: only a tag's first value names the plugin."""
    metadata = tfs.messages.RunMetadata(step_stats=step((CPU, [op("s", "Add", number)])))
    value = {"tag": "wrapped", "tensor": {"dtype": 7, "string_val": [metadata.SerializeToString()]}}
    if first:
        value["metadata"] = {"plugin_data": {"plugin_name": "graph_run_metadata"}}
    return event(step=number, summary={"value": [value]})


def steps_by_run(db):
    return dict(rows(db, "SELECT run, list(step ORDER BY step) FROM steps GROUP BY run"))


def labels_by_run(db):
    return dict(rows(db, "SELECT DISTINCT run, labels FROM sources WHERE labels IS NOT NULL"))


def problem_kinds(db):
    return rows(
        db, "SELECT run, kind FROM problems JOIN sources USING (source_id) WHERE severity = 'damage' ORDER BY ALL"
    )


def move(old, new):
    new.parent.mkdir(parents=True, exist_ok=True)
    return old.rename(new)


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    write(path, data)


def append(path, *parts):
    return write(path, path.read_bytes(), *parts)


def scratch(path, offset):
    """Damage that is worse than a flipped bit, which a repair could undo."""
    flip(path, offset)
    flip(path, offset, 1)
