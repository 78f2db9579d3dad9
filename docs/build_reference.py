"""This script writes docs/tables.md, docs/commands.md and docs/python.md from the declarations."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import SECTIONS
from tfstats_arrow.answers.render.reference import list_columns, list_tables
from tfstats_arrow.cli.commands import tfstats
from tfstats_arrow.formats import FORMATS

HERE = Path(__file__).resolve().parent
GENERATED = "<!-- Written by `make generate`. -->"
# What a format's tables hold, where its name does not say.
CONTENTS = {"traces": "traces and profiles", "xspace": "profiles only", "hlo": "XLA's programs"}


def tables() -> str:
    docs = {name: f"{kind.capitalize()}. {doc}" for name, kind, doc in list_tables()[1]}
    subjects = _by_subject()
    lines = ["# Tables and views", "", GENERATED, ""]
    lines += [
        "Views draw conclusions from the tables, so look for your answer among them first. Times are nanoseconds,",
        "sizes are bytes, and what is unknown is NULL. A table's key is unique in the whole database, so a join on one",
        "id column is always right.",
        "",
        "| subject | names |",
        "|---|---|",
    ]
    lines += [f"| {subject} | {_links(names)} |" for subject, names in subjects.items()]
    for subject, names in subjects.items():
        lines += ["", f"## {subject}"]
        for name in names:
            lines += ["", f"### {name}", "", docs[name], "", "| column | type | meaning |", "|---|---|---|"]
            lines += [f"| `{column}` | {sql_type} | {text} |" for column, sql_type, text in list_columns(name)[1]]
    return "\n".join(lines) + "\n"


def _by_subject() -> dict[str, list[str]]:
    """Return the names under each heading. A view goes by its analysis, and a table by its first format."""
    subject_of = {name: f"Views: {section}" for name, section in SECTIONS.items()}
    subject_of |= dict.fromkeys(("sources", "problems"), "Tables: inputs")
    for each in FORMATS:
        for table in each.tables:
            subject_of.setdefault(table.name, f"Tables: {CONTENTS.get(each.name, each.name)}")
    subjects = defaultdict(list)
    for name, subject in subject_of.items():
        subjects[subject].append(name)
    return subjects


def _links(names: Iterable[str]) -> str:
    return ", ".join(f"[{name}](#{name})" for name in names)


def commands() -> str:
    root = click.Context(tfstats, info_name="tfstats", terminal_width=100, **tfstats.context_settings)
    lines = ["# Commands", "", GENERATED, "", _links(sorted(tfstats.commands))]
    lines += ["", "```", tfstats.get_help(root), "```"]
    for name, command in sorted(tfstats.commands.items()):
        lines += ["", f"## {name}", "", "```", command.get_help(click.Context(command, root, name)), "```"]
    return "\n".join(lines) + "\n"


def python() -> str:
    lines = ["# Python reference", "", GENERATED, "", "```", "import tfstats_arrow as tfs", "```"]
    functions = [name for name in tfs.__all__ if inspect.isfunction(getattr(tfs, name))]
    functions.sort(key=lambda name: name != "read")  # the one that everybody needs comes first
    methods = [name for name, member in vars(tfs.Database).items() if name[0] != "_" and _is_method(name, member)]
    for title, intro, prefix, owner, names in (
        ("Functions", "Those that open or change files give a [`Database`](#database).", "tfs", tfs, functions),
        ("Database", inspect.getdoc(tfs.Database), "db", tfs.Database, methods),
        ("Charts", inspect.getdoc(tfs.plot), "tfs.plot", tfs.plot, tfs.plot.__all__),
        ("Errors and messages", "", "tfs", tfs, ["Error", "InputWarning", "messages"]),
    ):
        lines += ["", f"## {title}", *(["", intro] if intro else [])]
        for name in names:
            member = getattr(owner, name)
            lines += ["", f"### {prefix}.{name}"]
            if inspect.isfunction(member):
                lines += ["", f"`{prefix}.{name}{_arguments(member)}`"]
            lines += ["", inspect.getdoc(member)]
    return "\n".join(lines) + "\n"


def _is_method(name: str, member: object) -> bool:
    """Return False for the attributes that give a table or a view, which tables.md describes."""
    return inspect.isfunction(member) or name in ("connection", "result")


def _arguments(function: object) -> str:
    """Return a function's parameters without their types, which the descriptions give in words."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


PAGES = {HERE / "tables.md": tables, HERE / "commands.md": commands, HERE / "python.md": python}

if __name__ == "__main__":
    for path, build in PAGES.items():
        path.write_text(build(), encoding="utf-8")
