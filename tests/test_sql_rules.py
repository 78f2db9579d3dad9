"""The lint of SQL fails on what it is meant to."""

from pathlib import Path

import pytest
from sql_rules import faults, package_faults

SOUND = {
    "views/a.sql": "CREATE VIEW _own AS FROM nodes;\nCREATE VIEW shared_a AS FROM _own;",
    "views/b.sql": "-- uses: a\nCREATE VIEW b AS FROM shared_a;",
    "answers/x/x.sql": "-- uses: b\nCREATE VIEW x AS FROM b;",
    "answers/x/page.py": "QUERIES = 'FROM x', 'FROM shared_a'",
    "views/a.py": "QUERY = 'FROM _own'",
}


def found(files):
    return list(
        faults(*({Path(name): text for name, text in files.items() if name.endswith(end)} for end in ("sql", "py")))
    )


def test_sound_files_pass():
    assert found(SOUND) == package_faults() == []


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("views/c.sql", "CREATE VIEW c AS FROM b;", "does not or may not declare"),
        ("views/c.sql", "-- uses: a\nCREATE VIEW c AS FROM _own JOIN shared_a ON true;", "_own is private"),
        ("views/c.sql", "-- uses: a\nCREATE VIEW c AS FROM nodes;", "uses nothing of it"),
        ("views/c.sql", "CREATE VIEW b AS FROM nodes;", "also defined"),
        ("views/a.sql", "-- uses: b\nCREATE VIEW _own AS FROM b;\nCREATE VIEW shared_a AS FROM _own;", "a cycle"),
        ("answers/y/y.sql", "-- uses: x\nCREATE VIEW y AS FROM x;", "may not declare"),
        ("answers/y/page.py", "QUERY = 'FROM x'", "may not query x"),
        ("answers/x/page.py", "QUERY = 'FROM _own'", "may not query _own"),
        ("engine/engine.py", "QUERY = 'FROM b'", "may not query b"),
    ],
)
def test_a_fault_is_found(name, text, fault):
    assert any(fault in each for each in found(SOUND | {name: text}))
