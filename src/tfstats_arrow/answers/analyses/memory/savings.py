"""This module words the findings on what would lower the memory of each run's largest program."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tfstats_arrow.answers.analyses.memory.programs import RAN_OR_DUMPED
from tfstats_arrow.answers.blocks.model import Finding, ShownTable, table
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import at_most, counted, size
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.moved_lines import Line

LEAST_BYTES = 64 * 2**20
IN_PARTS = "If memory is short, compute that array in parts, or in a narrower type."
_MOST_ARGUMENTS = 3
_MAY_SAVE = """
    SELECT peak_bytes AS size FROM hlo_programs UNION ALL
    SELECT sum(result_bytes::DOUBLE + coalesce(padding_bytes, 0)) FROM hlo_instructions
    SEMI JOIN (FROM hlo_programs WHERE peak_bytes IS NULL) USING (program_id) GROUP BY program_id"""
# A program without buffers has no peak, so its arguments stand in for that.
_OF_LARGEST = f"""
    WITH sizes AS (
        SELECT program_id, sum(result_bytes) AS argument_bytes FROM hlo_instructions
        WHERE opcode = 'parameter' AND role = 'entry' GROUP BY program_id),
    largest AS (
        SELECT program_id, name AS program, argument_bytes, run IN (SELECT run FROM compiled_ops) AS has_run
        FROM (SELECT * {RAN_OR_DUMPED}) LEFT JOIN sizes USING (program_id)
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY coalesce(peak_bytes, argument_bytes) DESC, program_id) = 1)
    FROM program_savings JOIN largest USING (program_id)"""
_LISTED = f"""
    SELECT {{run}}reason AS through, name AS largest_array, dtype || replace(shape::VARCHAR, ' ', '') AS shape,
           parse_filename(source_file) || ':' || source_line AS line, num_arrays AS arrays,
           saved_bytes AS saves_up_to_bytes, peak_share
    FROM ({_OF_LARGEST}) WHERE coalesce(peak_share >= 0.05, true) ORDER BY saved_bytes DESC, run, reason"""


class _Saving(NamedTuple):
    action: str
    text: str
    remedy: str
    least_share: float  # of the peak
    least_if_run: float  # a program that ran did fit, so it takes more to be worth a finding, or never is


_SAVINGS = {
    "donation": _Saving(
        "donating arguments",
        "{program} does not donate {arguments}, which could save up to {saved}{of_peak}.",
        "Use donate_argnums or donate_argnames in jax.jit, unless you need the old values after the call.",
        0.1,
        0.3,
    ),
    "replication": _Saving(
        "sharding",
        "{program} repeats {name}, {array}, on {num_copies} devices{and_others}; sharding could save up to {saved}"
        "{of_peak} on each.",
        "Name more axes of the mesh in the PartitionSpec. Gathering an array again can take some of that back.",
        0.1,
        1,
    ),
    "attention": _Saving(
        "a fused attention",
        "{origin} materialises the attention matrix, {array}{times}; avoiding that could save up to {saved}{of_peak}.",
        "Use a fused attention, such as jax.nn.dot_product_attention with implementation='cudnn' or a Pallas kernel."
        " Or attend to a block of queries at a time, under jax.checkpoint.",
        0.3,
        0.3,
    ),
    "temporary": _Saving(
        "computing in parts",
        "{temporaries}, {array} from {origin}, {hold} {peak_share:.0%} of the {peak} that {program} needs.",
        IN_PARTS,
        0.3,
        0.3,
    ),
    "activations": _Saving(
        "recomputing",
        "{program} keeps {arrays} of the forward pass for the backward one; recomputing could save up to {saved}"
        "{of_peak}. The largest is {array}, from {origin}.",
        "Wrap each layer in jax.checkpoint, which costs a second forward pass, or use a smaller batch.",
        0.5,
        1,
    ),
    "padding": _Saving(
        "sizes that need no padding",
        "Padding takes {saved}{of_peak} in {program}, most of it in {array} from {origin}.",
        "A TPU rounds the last two dimensions in memory up to multiples of 8 and 128. Choose sizes that are such"
        " multiples, or reshape so that a short dimension is not one of those two.",
        0.1,
        0.3,
    ),
}
_LEAST_OF_SEVERAL = 4 * LEAST_BYTES  # any program has a few arrays of one size at work


def listed(db: Engine) -> ShownTable:
    """Return a table of what would lower the peak of each run's largest program, be it worth a finding or not."""
    has_runs = db.has("SELECT 1 FROM hlo_programs HAVING count(DISTINCT run) > 1")
    found = table(db, "What could lower the peak", _LISTED, run="run, " * has_runs)
    place = found.columns.index("through")
    rows = [[*row[:place], _SAVINGS[row[place]].action, *row[place + 1 :]] for row in found.rows]
    note = "Each is the most that it could save. They overlap, so they do not add up."
    return replace(found, rows=rows, note=note, backs=["memory"])


def findings(db: Engine) -> Iterator[Finding]:
    if not db.has(f"FROM ({_MAY_SAVE}) WHERE size >= {LEAST_BYTES}"):
        return
    rows = [row for row in db.records(f"{_OF_LARGEST} WHERE saved_bytes >= {LEAST_BYTES}") if _is_worth_it(row)]
    recomputable = {row["program_id"] for row in rows if row["reason"] == "activations"}
    for row in rows:
        # Many temporaries of one size are the activations over again.
        if not (row["reason"] == "temporary" and row["num_arrays"] > 1 and row["program_id"] in recomputable):
            saving, share = _SAVINGS[row["reason"]], _share(row)
            query = f"FROM program_savings WHERE program_id = {row['program_id']} AND {equals('reason', row['reason'])}"
            place = {key: row[key] for key in Line._fields}
            text = saving.text.format_map(row | _words(row))
            yield Finding(
                row["run"],
                "memory",
                text,
                query,
                share,
                None,
                row["saved_bytes"],
                row["reason"],
                **place,
                remedy=saving.remedy,
            )


def _share(row: Record) -> float:
    return float(row["peak_share"] or min(row["saved_bytes"] / (row["argument_bytes"] or 1), 1))


def _is_worth_it(row: Record) -> bool:
    saving = _SAVINGS[row["reason"]]
    is_of_several = row["reason"] in ("temporary", "attention") and row["num_arrays"] > 1
    if is_of_several and (row["saved_bytes"] < _LEAST_OF_SEVERAL or (row["has_run"] and row["reason"] == "temporary")):
        each = row["saved_bytes"] / row["num_arrays"]
        return bool(each >= LEAST_BYTES and _share(row) / row["num_arrays"] >= saving.least_share)
    return _share(row) >= (saving.least_if_run if row["has_run"] else saving.least_share)


def _words(row: Record) -> dict[str, str]:
    others, peak = row["num_arrays"] - 1, size(row["peak_bytes"] or 0)
    return {
        "arguments": ", ".join(at_most(_MOST_ARGUMENTS, row["arguments"] or [])),
        "array": f"{row['dtype']}[{','.join(map(str, row['shape']))}]",
        "origin": str(Line(*(row[key] for key in Line._fields))) if row["source_line"] else row["name"],
        "arrays": counted(others + 1, "array"),
        "temporaries": f"{others + 1:,} temporaries of one size" if others else "One temporary",
        "hold": "hold" if others else "holds",
        "saved": size(row["saved_bytes"]),
        "peak": peak,
        "of_peak": f" of the peak of {peak}" if row["peak_bytes"] else "",
        "and_others": f", and {others:,} other argument{'s' * (others > 1)} too" if others else "",
        "times": f", and {others + 1:,} of those are live at once" if others else "",
    }
