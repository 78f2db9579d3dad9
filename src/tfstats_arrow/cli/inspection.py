"""The commands that look at values: check, diff and tensors."""

import sys
import textwrap
import warnings
from typing import Any

import click

import tfstats_arrow as tfs
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.answers.render.rows import LINE_CHARS, tuples, write_rows
from tfstats_arrow.cli import options
from tfstats_arrow.errors import printable

FOUND = 1  # the exit status for damage, or a regression


@click.command()
@options.paths_argument
@options.format_option
@options.only_option
@options.kind_option
def check(paths: tuple[str, ...], form: str, **reading: Any) -> int:
    """Find damage and NaNs, and say what the files can answer.

    It verifies every checksum. Exits with status 1 if there is damage, or a NaN in a loss or a checkpoint.
    """
    from tfstats_arrow.answers.pages.check import on_screen
    from tfstats_arrow.answers.render.terminal import screen

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfs.InputWarning)  # they are the output
        db = options.read(paths, **reading)
    found = db.check()
    if form == "table":
        print(screen(on_screen(db._engine, found)))
    else:
        write_rows(found.column_names, tuples(found), form, sys.stdout)
    return FOUND if "damage" in found["severity"].to_pylist() else 0


@click.command()
@click.argument("base")
@click.argument("new")
@click.option(
    "--by", type=click.Choice(["node", "op", "layer"]),
    help="What to compare the time of; by default node. The others suit nodes that were renamed or compiled.",
)  # fmt: skip
@click.option("--require-verdict", is_flag=True, help="Exit with status 2 if a step's time cannot be judged.")
@click.option(
    "--max-work-growth", type=float, metavar="SHARE",
    help="Take it as worse if a step's FLOPs or bytes grew by more than this share; by default they never fail.",
)  # fmt: skip
@click.option("--warmup", type=int, metavar="STEPS", help="Leave out this many first steps of a run; by default 1.")
@click.option("--alpha", type=float, metavar="P", help="The chance of a false alarm among all nodes; by default 0.01.")
@click.option(
    "--min-effect", type=float, metavar="SHARE",
    help="Ignore a change below this share of all ops' time, or of all peaks; by default 0.01.",
)  # fmt: skip
@click.option(
    "--min-change", type=float, metavar="SHARE",
    help="Ignore a change below this share of the time or peak itself; by default 0.03.",
)  # fmt: skip
@options.format_option
@options.only_option
@options.strict_option
def diff(
    base: str, new: str, form: str, strict: bool, require_verdict: bool, only: tuple[str, ...] | None, **thresholds: Any
) -> int:
    """Compare two runs, or two checkpoints.

    For runs: the median time of each node and of a step, how much of the change each node explains, a step's FLOPs
    and bytes, peak memory, and nodes added, removed, moved or reshaped. For checkpoints: the tensors added, removed,
    reshaped and changed, with the norm of each side and, as delta, the norm of their difference.

    The table leaves out what is the same; csv and json have every row. Exits with status 1 if anything is worse:
    slower, larger at its peak, a loss that has gone NaN, or a tensor that has gained NaNs or infinities.

    \b
    tfstats diff logs/before logs/after
    """
    from tfstats_arrow.answers.analyses.diff.wording import doubts, explanations, lacks_verdict, on_screen, tally
    from tfstats_arrow.answers.render.terminal import table_lines

    sides = (options.read((side,), strict=strict, only=only) for side in (base, new))
    changes = tfs.diff(*sides, **options.given(thresholds))
    rows = changes.to_pylist()
    if form == "table":
        if (notable := on_screen(rows)).rows:
            print(*table_lines(notable), sep="\n")
        for explanation in explanations(rows):
            print("", *textwrap.wrap(printable(explanation), LINE_CHARS, break_long_words=False), sep="\n")
    else:
        write_rows(changes.column_names, tuples(changes), form, sys.stdout)
    sys.stdout.flush()  # the rows come first where both streams go to one log
    print(f"{tally(rows)}.", *(f"warning: not judged: {doubt}" for doubt in doubts(rows)), sep="\n", file=sys.stderr)
    if any(row["verdict"] == "worse" for row in rows):
        return FOUND
    if require_verdict and lacks_verdict(rows):
        raise tfs.Error("a step's time was not judged, and --require-verdict asks for that")
    return 0


@click.command()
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


COMMANDS = (check, diff, tensors)
