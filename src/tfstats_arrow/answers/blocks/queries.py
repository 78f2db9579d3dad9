"""This module builds the SQL that picks the rows of a table or a chart, in a form that a reader can paste."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import duckdb

from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error

_MOST_LISTED = 8


def literal(value: str | int) -> str:
    """Return a value as a SQL literal of printable characters only, so that it survives a terminal and a page."""
    quoted = str(duckdb.ConstantExpression(value))
    return "".join(char if char.isprintable() else f"' || chr({ord(char)}) || '" for char in quoted)


def equals(column: str, value: str | int | None) -> str:
    return f"{column} IS NULL" if value is None else f"{column} = {literal(value)}"


def one_of(column: str, values: Iterable[Any]) -> str:
    return f"{column} IN ({', '.join(map(literal, sorted(set(values))))})"


def where(db: Engine, table: str, **chosen: str | int | None) -> str:
    """Return the condition that picks these values. Raises Error if `table` has rows, and none of them matches."""
    given = {key: value for key, value in chosen.items() if value is not None}
    condition = " AND ".join(equals(key, value) for key, value in given.items()) or "true"
    if given and not db.has(f"FROM {table} WHERE {condition}"):
        known = db.rows(f"SELECT DISTINCT {', '.join(given)} FROM {table} ORDER BY ALL LIMIT {_MOST_LISTED + 1}")
        if known:
            listed = [repr(row if len(row) > 1 else row[0]) for row in known[:_MOST_LISTED]]
            if len(known) > _MOST_LISTED:
                listed.append("...")
            raise Error(f"no row of `{table}` has {in_words(given)}; there are {', '.join(listed)}")
    return condition


def in_words(chosen: Mapping[str, object]) -> str:
    """Return the arguments that were given, as in `run 'a' and step 3`."""
    return " and ".join(f"{key} {value!r}" for key, value in chosen.items() if value is not None)


def has_several_runs(db: Engine) -> bool:
    """Return True if more than one run has steps."""
    return db.has("SELECT 1 FROM steps HAVING count(DISTINCT run) > 1")


def of_which_run(db: Engine, run: str) -> str:
    """Return the words that end a figure's label, if there are other runs that it could be taken to be of."""
    return f", in {short(run, 40)}" if db.has("SELECT 1 FROM sources HAVING count(DISTINCT run) > 1") else ""


def checked_limit(limit: int) -> int:
    if not isinstance(limit, int) or not 1 <= limit <= 200:
        raise Error(f"limit must be a number of rows from 1 to 200, not {limit!r}")
    return limit


def fill(template: str, **parts: Any) -> str:
    """Return a query without its indentation, and with `parts` in its braces."""
    query = textwrap.dedent(template).strip()
    return query.format(**parts) if parts else query


def python_over(query: str, **tables: str) -> str:
    """Return the Python that runs a query over tables which no view has. Each of those is given as its Python."""
    text = fill(query)
    quoted = repr(text) if '"' in text or "\\" in text else f'"""\n{text}"""'
    given = ", ".join(f'"{name}": {code}' for name, code in tables.items())
    return f"db.sql({quoted}, tables={{{given}}}).df()"


def extent(db: Engine, condition: str, steps: str = "steps") -> str:
    """Return a phrase such as `20 steps of the run cnn`, for those of `steps` whose nodes meet the condition."""
    query = f"""
        SELECT count(*) FILTER (NOT is_outside), bool_or(is_outside), count(DISTINCT run), min(run) FROM steps
        WHERE step_id IN (SELECT DISTINCT step_id FROM nodes WHERE {condition})
            AND step_id IN (SELECT step_id FROM {steps})"""
    ((marked, has_outside, runs, first),) = db.rows(query)
    which = f"the run {short(first, 60)}" if runs == 1 else counted(runs, "run")
    return f"all of {which}, inside steps or not" if has_outside else f"{counted(marked, 'step')} of {which}"


def step_name(row: Record, *, with_id: bool = True) -> str:
    parts = [f"Run {short(row['run'], 60)}"]
    if row["is_outside"]:
        parts.append("outside any step")
    elif row["step"] is not None:
        parts.append(f"step {row['step']}")
    return ", ".join(parts) + f" (step_id {row['step_id']})" * with_id
