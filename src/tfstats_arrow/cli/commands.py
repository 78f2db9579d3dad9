"""The commands. Each parses its arguments, calls the API and prints; heavy imports wait until then."""

import os
import sys
from typing import Any

import click

import tfstats_arrow as tfs
from tfstats_arrow.answers.render.rows import tuples, write_rows
from tfstats_arrow.cli import datasets, inspection, options, pages


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from tfstats_arrow.decode import best_decoder

        print(f"tfstats {tfs.__version__} ({best_decoder().name} decoder)")
        context.exit()


@click.group(
    commands=[*datasets.COMMANDS, *inspection.COMMANDS, *pages.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_print_version,
    help="Show the version, and whether the decoder is native or python.",
)  # fmt: skip
def tfstats() -> None:
    """TensorFlow's traces as tables, without TensorFlow.

    A PATH is a file, a folder, a glob, a URL or an exported dataset. Start with:

    \b
    tfstats summary logs/
    """


@tfstats.command()
@options.paths_argument
@options.format_option
@options.reading_options
def summary(paths: tuple[str, ...], form: str, **reading: Any) -> None:
    """Show what is in the files, and what matters in it."""
    found = options.read(paths, **reading).summary()
    if form == "table":
        print(found)
    else:
        write_rows(*found._rows(), form, sys.stdout)


def _query(_: click.Context, __: click.Parameter, text: str) -> str:
    if not text.strip():
        raise click.BadParameter("it is empty")
    if os.path.exists(text):  # noqa: PTH110, which raises for a long one
        raise click.BadParameter(f"{text!r} is a path. The query comes first, and then the files")
    return text


@tfstats.command()
@click.argument("query", callback=_query)
@options.paths_argument
@options.format_option
@options.reading_options
def sql(query: str, paths: tuple[str, ...], form: str, **reading: Any) -> None:
    """Run a DuckDB query over the tables. `tfstats tables` lists them.

    \b
    tfstats sql "SELECT device, op, sum(dur_ns)::BIGINT AS ns FROM ops GROUP BY ALL" logs/
    """
    result = options.read(paths, **reading)._sql_once(query)
    if result is not None:
        write_rows(result.columns, result.iter_rows(), form, sys.stdout)


@tfstats.command("critical-path")
@options.paths_argument
@click.option("--step", type=int, metavar="N", help="Only the steps with this number.")
@click.option("--step-id", type=int, metavar="N", help="Only this row of `steps`.")
@click.option(
    "--show", type=click.Choice(["path", "slack", "what-if", "costs"]),
    help="The path (default), each node's slack, the step with faster ops, or the cost graph's longest path.",
)  # fmt: skip
@click.option("--op", metavar="TYPE", help="What if ops of this type were faster?")
@click.option("--name", metavar="GLOB", help="What if the nodes with these names were?")
@click.option("--speedup", type=float, metavar="FACTOR", help="How many times as fast; by default 2.")
@options.format_option
@options.reading_options
def critical_path(
    paths: tuple[str, ...], step: int | None, step_id: int | None, show: str | None, form: str, **rest: Any
) -> None:
    """Show the chain of ops that decided how long a step took.

    It also says what would shorten it. The table shows the main rows of each run's median step; csv and json have
    every row of every step.

    \b
    tfstats critical-path logs/ --op Conv2D --speedup 3
    """
    from tfstats_arrow.answers.analyses.paths.screen import on_screen
    from tfstats_arrow.answers.render.terminal import screen

    faster = options.given({key: rest.pop(key) for key in ("op", "name", "speedup")})
    show = show or ("what-if" if faster else "path")
    if faster and show != "what-if":
        raise click.UsageError("--op, --name and --speedup go with --show what-if.")
    db = options.read(paths, **rest)
    answers: dict[str, Any] = {
        "path": db.critical_path,
        "slack": db.slack,
        "what-if": db.what_if,
        "costs": db.cost_path,
    }
    table = answers[show](step=step, step_id=step_id, **faster)
    if form == "table":
        print(screen(on_screen(db._engine, show, table, faster.get("speedup", 2))))
    else:
        write_rows(table.column_names, tuples(table), form, sys.stdout)


@tfstats.command()
@options.paths_argument
@options.format_option
@options.reading_options
def trend(paths: tuple[str, ...], form: str, **reading: Any) -> None:
    """Show when a model got slower or faster, from run to run.

    It lists the runs in order of time, with each lasting change, each lone outlier, and the node that explains it.

    \b
    tfstats trend history --only nightly
    """
    from tfstats_arrow.answers.analyses.trend import on_screen
    from tfstats_arrow.answers.render.terminal import screen

    db = options.read(paths, **reading)
    if form == "table":
        print(screen(on_screen(db._engine)))
    else:
        table = db.trend()
        rows = (row.values() for row in table.to_pylist(maps_as_pydicts="strict"))
        write_rows(table.column_names, map(list, rows), form, sys.stdout)


@tfstats.command()
@click.argument("name", required=False)
@options.format_option
def tables(name: str | None, form: str) -> None:
    """Explain the tables and views, or the columns of one."""
    from tfstats_arrow.answers.render.reference import list_columns, list_tables, wrapped

    columns, rows = list_tables() if name is None else list_columns(name)
    write_rows(columns, wrapped(rows) if form == "table" else rows, form, sys.stdout)


@tfstats.command()
@click.argument("file")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print it.")
@options.kind_option
@options.strict_option
def decode(file: str, form: str, kind: str | None, strict: bool) -> None:
    """Print a file's message as protobuf text or JSON.

    For an event file, it prints each trace and graph.
    """
    from tfstats_arrow.answers.render.messages import write_messages
    from tfstats_arrow.formats.reading.decoding import messages_of

    write_messages(messages_of(file, kind=kind, strict=strict), form, sys.stdout)
