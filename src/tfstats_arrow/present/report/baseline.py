"""The section on what changed since a baseline."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from tfstats_arrow.present.charts import changes as charts
from tfstats_arrow.present.charts.figure import Record, short
from tfstats_arrow.present.report.blocks import Block, Callout, Table, drawn
from tfstats_arrow.present.units import readable

_CODE = "changes = tfs.diff(baseline, db)"
_MAX_ROWS, _MAX_FINDINGS = 20, 4


def findings(changes: pa.Table) -> Iterator[Block]:
    for row in [row for row in changes.to_pylist() if row["verdict"] == "worse"][:_MAX_FINDINGS]:
        name, sides = (
            short(charts.name_of(row), 200),
            f"{_shown(row, 'new')}, against {_shown(row, 'base')} in the baseline",
        )
        text = {
            "step": f"A step takes {sides}." if name == "step" else f"A step's ops add up to {sides}.",
            "node": f"{name} takes {sides}.",
            "memory": f"The peak of {name} is {sides}.",
            "tensor": f"The tensor {name} is worse than in the baseline: {row['detail']}.",
        }[row["subject"]]
        stake = (row["subject"] != "tensor" and _relative(row)) or "worse"
        yield Callout(stake, charts.place_of(row) + text, _CODE, True, "Python")


def section(changes: pa.Table) -> Iterator[Block]:
    rows = changes.to_pylist()
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(row["verdict"] for row in rows).items())
    notable = [row for row in rows if row["verdict"] != "same" or row["subject"] in ("step", "memory")]
    listed = [
        {
            **{key: row[key] for key in ("verdict", "run", "series", "subject")},
            "name": charts.name_of(row),
            **{"base": _shown(row, "base"), "new": _shown(row, "new"), "change": _relative(row)},
            "detail": row["detail"],
        }
        for row in notable[:_MAX_ROWS]
    ]
    note = f"In all, {verdicts}." + f" The first {_MAX_ROWS} of {len(notable):,}." * (len(notable) > _MAX_ROWS)
    note += " Times and peaks are medians, after the warm-up." * any(row["subject"] == "step" for row in listed)
    note += " For a tensor, the norms, and the norm of the difference over that of the base." * any(
        row["subject"] == "tensor" for row in listed
    )
    yield Table("Verdicts", listed, _CODE, note, "Python")
    for subject in ("node", "tensor"):
        if any(row["subject"] == subject for row in notable):
            yield drawn(charts.diff, changes, subject, 10)


def _shown(row: Record, side: str) -> str | None:
    if row[side] is None:
        return None
    return f"{row[side]:.5g}" if row["subject"] == "tensor" else readable(row["metric"], row[side])[1]


def _relative(row: Record) -> str | None:
    share = row["relative_delta"]
    if share is None:
        return None
    return format(share, f"{'+' * (row['subject'] != 'tensor')},.{int(abs(share) < 0.1)}%")
