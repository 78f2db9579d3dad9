"""Reads the views from the .sql files.

The comment above a view is its documentation. In it, a line `-- @name: text` documents a column.
"""

import re
from dataclasses import dataclass
from pathlib import Path

TOPICS = ("ops", "graphs", "checkpoints")  # a topic can use the views of those before it


@dataclass(frozen=True)
class View:
    name: str
    doc: str
    columns: dict[str, str]
    sql: str


def _read(topic: str) -> list[View]:
    text = Path(__file__).with_name(f"{topic}.sql").read_text(encoding="utf-8")
    views = []
    for comment, sql, name in re.findall(r"((?:^--[^\n]*\n)+)(CREATE VIEW (\w+) .*?;)$", text, re.M | re.S):
        lines = [line.removeprefix("--").strip() for line in comment.splitlines()]
        columns = dict(line[1:].split(": ", 1) for line in lines if line.startswith("@"))
        views.append(View(name, " ".join(line for line in lines if not line.startswith("@")), columns, sql))
    return views


VIEWS = {view.name: view for topic in TOPICS for view in _read(topic)}
