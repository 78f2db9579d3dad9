"""A program written against a release keeps working, so public.txt may gain lines and never lose or change one.

To add a column or a flag, add a line under the same name that lists only what is new. To add an argument, add a line
with the whole new signature.
"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest
from support import DATA

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import PUBLIC
from tfstats_arrow.cli.commands import tfstats
from tfstats_arrow.engine.connect import sql_type
from tfstats_arrow.formats import TABLES

PINNED = Path(__file__).with_name("public.txt")


def python_names(prefix, owner, names):
    for name in names:
        member = getattr(owner, name)
        if inspect.isfunction(member):
            bare = [p.replace(annotation=p.empty) for p in inspect.signature(member).parameters.values()]
            yield f"{prefix}.{name}{inspect.Signature(bare)}"
        else:
            yield f"{prefix}.{name}"


def surface():
    """One line for each name, with what it takes or holds."""
    yield from python_names("tfs", tfs, tfs.__all__)
    yield from python_names("tfs.plot", tfs.plot, tfs.plot.__all__)
    attributes = {*TABLES, *PUBLIC} - {"findings"}  # that is a method too
    own = (name for name in vars(tfs.Database) if name[0] != "_" and name not in attributes)
    yield from python_names("db", tfs.Database, own)
    for name, command in sorted(tfstats.commands.items()):
        yield f"tfstats {name} {' '.join(word for parameter in command.params for word in parameter.opts)}"
    for name, table in TABLES.items():
        columns = table.queried_columns.items()
        yield f"{name}: {', '.join(f'{column} {sql_type(kind)}' for column, (kind, _) in columns)}"
    db = tfs.read(DATA / "traces/mlp_tf115.run_metadata.pb")
    for name, definition in sorted(PUBLIC.items()):
        if definition.kind != "VIEW":
            yield f"{name}{definition.arguments}"
            continue
        view = db.sql(f"FROM {name}")
        yield f"{name}: {', '.join(f'{column} {kind}' for column, kind in zip(view.columns, view.types, strict=True))}"
    results = {name: getattr(db, name)() for name in ("critical_path", "slack", "what_if", "cost_path")}
    for name, rows in (results | {"diff": tfs.diff(db, db)}).items():
        yield f"{name}(): {', '.join(f'{field.name} {sql_type(field.type)}' for field in rows.schema)}"


def by_name(lines):
    """What follows each name, on each of its lines."""
    found = defaultdict(list)
    for line in lines:
        name, rest = re.fullmatch(r"(tfstats \S+|\w+(?:\(\))?:|[\w.]+) ?(.*)", line).groups()
        found[name].append(rest)
    return found


def columns_in(text):
    """Each with its type. Their order is not promised."""
    return sorted(re.split(r", (?![^(]*\))", text))


def still_takes(old, new):
    """Whether every call that fits the old signature means the same under the new one."""
    before, after = (
        list(inspect.signature(eval(f"lambda {text[1:-1].replace(':=', '=')}: 0", {"NULL": None})).parameters.values())
        for text in (old, new)
    )
    positional = [each for each in before if each.kind != each.KEYWORD_ONLY]
    added = [each for each in after if each not in before]
    return (
        after[: len(positional)] == positional
        and all(each in after for each in before)
        and all(each.default is not each.empty for each in added)
    )


@pytest.mark.slow
def test_the_public_names_are_those_that_were_promised():
    pinned, today = by_name(PINNED.read_text().splitlines()), by_name(surface())
    assert today.keys() == pinned.keys(), "an addition is deliberate: write it into public.txt"
    for name, (members,) in today.items():
        if name.startswith("tfstats "):
            assert sorted(members.split()) == sorted(" ".join(pinned[name]).split()), name
        elif members.startswith("("):
            assert members == pinned[name][-1], name
            assert all(still_takes(old, members) for old in pinned[name]), name
        else:
            assert columns_in(members) == columns_in(", ".join(pinned[name])), name


@pytest.mark.parametrize("new", ["(a, *, c=2)", "(b=1, a=0, *, c=2)", "(a, b=3, *, c=2)", "(a, b=1, *, c=2, d)"])
def test_a_signature_that_breaks_a_call_is_noticed(new):
    assert not still_takes("(a, b=1, *, c=2)", new)
