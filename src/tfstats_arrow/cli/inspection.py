"""The commands that look at values: check, diff and tensors."""

import sys
import warnings
from collections import Counter
from typing import Any

import click

import tfstats_arrow as tfs
from tfstats_arrow.cli import options
from tfstats_arrow.errors import printable
from tfstats_arrow.present.rows import write_rows
from tfstats_arrow.present.units import counted

FOUND = 1  # the exit status for damage, or a regression


@click.command()
@options.paths_argument
@options.format_option
@options.kind_option
def check(paths: tuple[str, ...], form: str, kind: str | None) -> int:
    """Verify the files, find NaNs, and say what the files can and cannot answer.

    Exits with status 1 if there is damage, or a NaN in a checkpoint.
    """
    from tfstats_arrow.present.check import COLUMNS, findings, sections
    from tfstats_arrow.present.sections import screen

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfs.InputWarning)  # they are the output
        db = options.read(paths, kind=kind)
        stored = [error for dataset in db._datasets for error in dataset.damage()]
        found = [*(("damage", "corrupt", error.path, None, error.cause) for error in stored), *findings(db)]
    if form == "table":
        print(*screen(sections(db, found)), sep="\n")
    else:
        write_rows(COLUMNS, found, form, sys.stdout)
    return FOUND * any(severity == "damage" for severity, *_ in found)


@click.command()
@click.argument("base")
@click.argument("new")
@click.option("--warmup", type=int, metavar="STEPS", help="Leave out this many first steps of a run. Default: 1.")
@click.option("--alpha", type=float, metavar="P", help="The chance of a false alarm among all nodes. Default: 0.01.")
@click.option("--min-effect", type=float, metavar="SHARE", help="The least change, of the total. Default: 0.01.")
@click.option(
    "--min-change", type=float, metavar="SHARE", help="The least change, of the figure itself. Default: 0.03."
)
@options.format_option
@options.strict_option
def diff(base: str, new: str, form: str, strict: bool, **thresholds: Any) -> int:
    """Compare two runs, or two checkpoints.

    For runs: the time of each node and of a step, peak memory, and nodes added, removed, moved or
    reshaped. For checkpoints: the tensors added, removed, reshaped and changed, and by how much.

    The table leaves out what is the same; csv and json have every row. Exits with status 1 if
    anything is worse: slower, larger at its peak, or a tensor that has gained NaNs or infinities.
    """
    from tfstats_arrow.present.changes import on_screen

    given = {name: value for name, value in thresholds.items() if value is not None}
    changes = tfs.diff(options.read((base,), strict=strict), options.read((new,), strict=strict), **given)
    rows = changes.to_pylist()
    verdicts = Counter(row["verdict"] for row in rows)
    if form == "table":
        sys.stdout.writelines(f"{line}\n" for line in on_screen(rows))
    else:
        write_rows(changes.column_names, [list(row.values()) for row in rows], form, sys.stdout)
    print(", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items()) + ".", file=sys.stderr)
    for doubt in dict.fromkeys(
        row["detail"] for row in rows if (row["subject"], row["verdict"]) == ("step", "unknown")
    ):
        print(f"warning: not judged: {doubt}", file=sys.stderr)
    return FOUND * ("worse" in verdicts)


@click.command()
@click.argument("path")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .npz file to write.")
@options.kind_option
@options.strict_option
def tensors(path: str, names: tuple[str, ...], output: str, **reading: Any) -> None:
    """Write a checkpoint's tensors to an .npz file, without loss.

    A NAME is a tensor's name or label, or a glob of them. Without any, every tensor is written.

    \b
    tfstats tensors logs/model.ckpt-3000 "conv1/*" -o weights.npz
    """
    keys = options.read((path,), **reading).to_npz(output, names or None)
    print(f"Wrote {printable(output)}: {counted(len(keys), 'array')}.", file=sys.stderr)


COMMANDS = (check, diff, tensors)
