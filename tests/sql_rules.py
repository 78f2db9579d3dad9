"""Fails on SQL that uses what it has not declared, trespasses on a private name, or forms a cycle. `make lint` runs it.

A file of SQL begins with `-- uses: steps, ops`, which names the files of views/, or of its own folder, that it builds
on. Python may query what is in views/ from above, and the SQL of its own analysis.
"""

import ast
import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from tfstats_arrow.engine.definitions import names_used, parse
from tfstats_arrow.views import advice, profiles

PACKAGE = Path(__file__).resolve().parent.parent / "src/tfstats_arrow"
BELOW_VIEWS = ("schema", "decode", "formats", "store", "engine")


def faults(sql, python):
    """Yield what is wrong. Both arguments have the text of each file, by its path in the package."""
    definitions = {path: parse(text) for path, text in sql.items()}
    homes = {}
    for path, own in definitions.items():
        for name in (each.name for each in own):
            if homes.setdefault(name, path) != path:
                yield f"{path}: {name} is also defined in {homes[name]}"
    declared = {}
    for path, text in sql.items():
        header = re.match(r"-- uses:(.*)", text)
        reachable = {
            other.stem: other for folder in (Path("views"), path.parent) for other in sql if other.parent == folder
        }
        stems = re.findall(r"\w+", header[1]) if header else []
        declared[path] = {reachable[stem] for stem in stems if stem in reachable}
        used = {name for each in definitions[path] for name in each.uses if homes.get(name, path) != path}
        for name in sorted(used):
            if name.startswith("_"):
                yield f"{path}: {name} is private to {homes[name]}"
            elif homes[name] not in declared[path]:
                yield f"{path}: {name} is in {homes[name]}, which it does not or may not declare"
        for stem in stems:
            if reachable.get(stem) not in {homes[name] for name in used}:
                yield f"{path}: it declares {stem}, and uses nothing of it"
    try:
        TopologicalSorter(declared).prepare()
    except CycleError as error:
        yield f"a cycle: {' -> '.join(map(str, error.args[1]))}"
    for path, text in python.items():
        for name in sorted(names_queried(text) & homes.keys()):
            if not may_query(path, name, homes[name]):
                yield f"{path}: it may not query {name}, which is in {homes[name]}"


def names_queried(source):
    tree = ast.parse(source)
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    texts = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings)
    return {name for node in texts if isinstance(node.value, str) for name in names_used(node.value)}


def may_query(path, name, home):
    if home.parent != Path("views"):
        return path.parent == home.parent
    if name.startswith("_"):
        return path in (home.with_suffix(".py"), Path("views/__init__.py"))
    return path.parts[0] not in BELOW_VIEWS


def texts(pattern):
    return {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in sorted(PACKAGE.rglob(pattern))}


def package_faults():
    sql = texts("*.sql") | {Path("views/advice.sql"): advice.SQL}  # some macros are written by Python
    sql[Path("views/profiles.sql")] += profiles.SQL
    return list(faults(sql, texts("*.py")))


if __name__ == "__main__":
    sys.exit("\n".join(package_faults()) or None)
