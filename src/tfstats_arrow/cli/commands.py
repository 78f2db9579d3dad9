"""This module has the commands that read. Each parses its arguments, calls the API and prints the result.

Heavy imports, `printing` among them, wait until a command runs, so that `tfstats --help` is quick.
"""

import math
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import tfstats_arrow as tfs
from tfstats_arrow.answers.blocks.units import counted, size
from tfstats_arrow.answers.render.rows import write_rows
from tfstats_arrow.cli import datasets, options
from tfstats_arrow.errors import printable

FOUND = 1  # the exit status for damage, or a regression


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from tfstats_arrow.decode import best_decoder

        print(f"tfstats {tfs.__version__} ({best_decoder().name} decoder)")
        context.exit()


@click.group(
    commands=datasets.COMMANDS,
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
@click.option("--full", is_flag=True, help="Show all of it, and not one screen. csv and json always do.")
@options.comment_format_option
@options.reading_options
def summary(paths: tuple[str, ...], full: bool, form: str, **reading: Any) -> None:
    """Say what slows the runs down, and what the files hold."""
    from tfstats_arrow.cli import printing

    printing.summary(options.read(paths, **reading).summary(full=full or form in ("csv", "json")), form)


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
    from tfstats_arrow.cli import printing

    printing.sql(options.read(paths, **reading), query, form)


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
    from tfstats_arrow.cli import printing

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
    printing.critical_path(db, show, table, faster.get("speedup", 2), form)


@tfstats.command()
@options.paths_argument
@options.comment_format_option
@options.reading_options
def trend(paths: tuple[str, ...], form: str, **reading: Any) -> None:
    """Show when a model got slower or faster, from run to run.

    It lists the runs in order of time, with each lasting change, each lone outlier, and the line, function or node that
    explains it.

    \b
    tfstats trend history --only nightly
    """
    from tfstats_arrow.cli import printing

    db = options.read(paths, **reading)
    printing.trend(db, db.trend(), form)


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


@tfstats.command()
@options.paths_argument
@options.comment_format_option
@options.only_option
@options.kind_option
def check(paths: tuple[str, ...], form: str, **reading: Any) -> int:
    """Find damage and NaNs, and say what the files can answer.

    It verifies every checksum. Exits with status 1 on damage, a NaN in a loss or a checkpoint, or a loss that blew up.
    Exits with 2 if a checkpoint could not be read, as without an extra that it needs.
    """
    from tfstats_arrow.cli import printing

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfs.InputWarning)  # they are the output
        db = options.read(paths, **reading)
    found = db.check()
    printing.check(db, found, form)
    if "damage" in found["severity"].to_pylist():
        return FOUND
    for flaw in found.to_pylist():
        if flaw["kind"] in ("missing_extra", "unread"):
            raise tfs.Error(f"not all was checked: {flaw['message']}", flaw["path"])
    return 0


@tfstats.command()
@click.argument("base")
@click.argument("new")
@click.option(
    "--by", type=click.Choice(["line", "node", "op", "layer"]),
    help="What to split the ops' time by; by default the line, or the node where there is none.",
)  # fmt: skip
@click.option(
    "--require-verdict/--no-require-verdict", default=True,
    help="Whether to exit with status 2 if something cannot be judged; by default it does.",
)  # fmt: skip
@click.option(
    "--max-work-growth", type=float, metavar="SHARE",
    help="Take it as worse if a step's FLOPs or bytes grew by more than this share; by default they never fail.",
)  # fmt: skip
@click.option("--warmup", type=int, metavar="STEPS", help="Leave out this many first steps of a run; by default 1.")
@click.option("--alpha", type=float, metavar="P", help="The chance of a false alarm among all parts; by default 0.01.")
@click.option(
    "--min-effect", type=float, metavar="SHARE",
    help="Ignore a part's change below this share of a step, or of all peaks; by default 0.01.",
)  # fmt: skip
@click.option(
    "--min-change", type=float, metavar="SHARE",
    help="Ignore a change below this share of the time or peak itself; by default 0.03.",
)  # fmt: skip
@options.comment_format_option
@options.only_option
@options.strict_option
def diff(
    base: str, new: str, form: str, strict: bool, require_verdict: bool, only: tuple[str, ...] | None, **thresholds: Any
) -> int:
    """Compare two runs, or two checkpoints.

    For runs: the wall clock of a step, with the lines, functions and nodes that add up to its change; a step's FLOPs
    and bytes; peak memory; and nodes added, removed, moved or reshaped. For checkpoints: the tensors added, removed,
    reshaped and changed, with the norm of each side and, as delta, the norm of their difference.

    The tables leave out what is the same; csv and json have every row. Exits with status 1 if anything is worse:
    slower, larger at its peak, a loss that has gone NaN, or a tensor that has gained NaNs or infinities. Otherwise it
    exits with 2 if it could not judge.

    \b
    tfstats diff logs/before logs/after
    """
    from tfstats_arrow.answers.analyses.diff.wording import doubts
    from tfstats_arrow.cli import printing

    sides = (options.read((side,), strict=strict, only=only) for side in (base, new))
    changes = tfs.diff(*sides, **options.given(thresholds))
    printing.diff(changes, form)
    if "worse" in changes["verdict"].to_pylist():
        return FOUND
    if require_verdict and doubts(changes.to_pylist()):
        raise tfs.Error("a regression could be missed, as not all was judged. --no-require-verdict lets that pass")
    return 0


@tfstats.command()
@click.argument("path")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .npz file to write.")
@options.only_option
@options.strict_option
def tensors(path: str, names: tuple[str, ...], output: str, **reading: Any) -> None:
    """Write a checkpoint's tensors to an .npz file.

    PATH is one checkpoint. A NAME is a tensor's name or label, or a glob of them. Without any, every tensor is written.

    \b
    tfstats tensors logs/model.ckpt-3000 "conv1/*" -o weights.npz
    """
    keys = options.read((path,), **reading).to_npz(output, names or None)
    print(f"Wrote {printable(output)}: {counted(len(keys), 'array')}.", file=sys.stderr)


@tfstats.command()
@options.paths_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="The .html file to write.")
@click.option(
    "--baseline",
    metavar="PATH",
    help="An earlier run or checkpoint to compare with, as diff does. --only leaves it whole.",
)
@options.reading_options
def report(paths: tuple[str, ...], output: str, baseline: str | None, **reading: Any) -> None:
    """Write an HTML report that works offline.

    It has findings, time, memory, the critical path, the model and problems, and needs the extra [plot].

    \b
    tfstats report logs/new --baseline logs/old -o report.html
    """
    db = options.read(paths, **reading)
    before = None if baseline is None else options.read((baseline,), **reading | {"only": None})
    db.to_html(output, baseline=before)
    print(f"Wrote {printable(output)}: {size(Path(os.path.expanduser(output)).stat().st_size)}.", file=sys.stderr)  # noqa: PTH111


def _range_of(number: Callable[[str], float]) -> Callable[[str], tuple[float, float]]:
    def parse(text: str) -> tuple[float, float]:
        first, colon, last = text.partition(":")
        try:
            low = number(first) if first or not colon else -math.inf
            high = number(last) if last else math.inf if colon else low
            if low <= high:
                return low, high
        except ValueError:
            pass
        raise click.BadParameter(f"{text!r} is not a range such as 3:7, 3: or :7")

    return parse


@tfstats.command()
@options.paths_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="The .json or .json.gz file to write.")
@click.option("--step", type=_range_of(int), metavar="N[:M]", help="Only the steps with these numbers, M included.")
@click.option("--step-id", type=_range_of(int), metavar="N[:M]", help="Only these rows of `steps`.")
@click.option(
    "--window-ms", type=_range_of(float), metavar="FROM:TO",
    help="Only what ran then, counting from the start of the first chosen step.",
)  # fmt: skip
@click.option("--no-flows", is_flag=True, help="Leave out the arrows, for a smaller file.")
@options.reading_options
def timeline(
    paths: tuple[str, ...], output: str, step: Any, step_id: Any, window_ms: Any, no_flows: bool, **reading: Any
) -> None:
    """Write a Chrome trace, to open at ui.perfetto.dev.

    It has every row once, arrows from inputs and launches, and a counter of each allocator's memory. Unless you choose
    steps or a window, it has each run's first step, and as many more as keep it under 200,000 nodes.

    \b
    tfstats timeline logs/ --step 10:12 -o trace.json
    """
    db = options.read(paths, **reading)
    steps = db.to_chrome_trace(output, step=step, step_id=step_id, window_ms=window_ms, flows=not no_flows)
    drawn = f"{counted(sum(steps['num_nodes'].to_pylist()), 'node')} of {counted(len(steps), 'step')}"
    print(f"Wrote {printable(output)}: {drawn}.", file=sys.stderr)
