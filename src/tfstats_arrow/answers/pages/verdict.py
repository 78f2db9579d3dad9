"""This module says in a sentence or two what is wrong with the runs, or that they are healthy."""

from collections.abc import Sequence

from tfstats_arrow.answers.analyses import sweep, training, waits
from tfstats_arrow.answers.analyses.bottleneck import Bottleneck, shares_one_cpu
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.answers.blocks.units import size
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_LEAST_COMPUTING, _MOSTLY = 0.7, 0.5  # of a healthy run's time
_LARGEST_PROGRAM = """
    SELECT name, peak_bytes, program_id IN (SELECT program_id FROM program_holders WHERE instruction_id IS NULL)
    FROM hlo_programs WHERE peak_bytes > 0 ORDER BY peak_bytes DESC, name LIMIT 1"""


def verdict(focus: Focus, findings: Sequence[Finding]) -> str | None:
    """Return the verdict on some runs, or None if they have no findings, timings, planned memory or curves."""
    db, accounts = focus.detail, focus.stakes.accounts
    # Memory that is held is no fault in itself, so it leads only where nothing is known of the time.
    if findings and (findings[0].kind != "memory" or not accounts):
        names_run = len({*accounts, *(each.run for each in findings)}) > 1 or sweep.has_several_logs(db)
        return _of_finding(findings[0], names_run=names_run)
    if winner := sweep.winner(focus.whole):
        return winner
    if len(accounts) > 1:
        healthy = sum(
            _share(rows, "op", "product") + _turns(db, rows) >= _LEAST_COMPUTING for rows in accounts.values()
        )
        if healthy == len(accounts):
            return f"Healthy. Each of the {healthy:,} runs spends its time computing, and nothing stands out."
        return f"No one cause stands out in the {len(accounts):,} runs, of which {healthy:,} mostly compute."
    if accounts:
        (rows,) = accounts.values()
        return _of_quiet_run(rows, _turns(db, rows))
    if of_devices_apart := waits.verdict(db):
        return of_devices_apart
    if db.has("FROM nodes") and db.has("FROM step_breakdown WHERE cause = 'unknown'"):
        return f"The run cannot be judged, as {advice.KERNELS.explained(db)}"
    if not db.has("FROM nodes") and (largest := db.rows(_LARGEST_PROGRAM)):
        name, peak, is_untraced = largest[0]
        rest = (
            "but the files do not tell which temporaries hold it" if is_untraced else "and no large saving stands out"
        )
        return f"{name} needs {size(peak)} at its peak, {rest}."
    return training.verdict(db)


def _of_finding(first: Finding, *, names_run: bool) -> str:
    fix = first.remedy and f" {first.remedy.partition('. ')[0].removesuffix('.')}."
    run = f"In {first.run}: " if names_run and first.kind not in ("trend", "slow_run") else ""
    return f"{run}{first.brief}{fix or ''}"


def _share(rows: Sequence[Bottleneck], *reasons: str) -> float:
    return sum(row.run_share for row in rows if row.reason in reasons)


def _turns(db: Engine, rows: Sequence[Bottleneck]) -> float:
    """Return the share of the time that the virtual devices of one CPU spend on each other, which is no fault."""
    share = _share(rows, "idle", "collective")
    return share if share and shares_one_cpu(db, rows[0].run) else 0


def _of_quiet_run(rows: Sequence[Bottleneck], turns: float) -> str:
    products, computing = _share(rows, "product"), _share(rows, "op", "product")
    if computing < _LEAST_COMPUTING <= computing + turns:
        return (
            f"Healthy. The devices compute for {computing:.0%} of the time. They share one CPU's cores, and so wait for"
            f" each other for {turns:.0%}."
        )
    if computing < _LEAST_COMPUTING:
        if (lost := _share(rows, "unknown")) >= _MOSTLY:
            return f"The run cannot be judged, as the events of {lost:.0%} of its time were lost."
        return f"No one cause stands out, but only {computing:.0%} of the time goes to computing the steps."
    if products >= _MOSTLY:
        most = next(row for row in rows if row.reason == "product")
        where = f", led by {most.place}" if most.place else ""
        return f"Healthy. {products:.0%} of the time goes to products and convolutions{where}."
    shares = f"computing takes {computing:.0%} of the time, with {products:.0%} in known products and convolutions"
    top = next((row for row in rows if row.reason in ("op", "product") and row.place), None)
    where = f" The largest part is {top.place}, with {top.run_share:.0%}." if top else ""
    return f"Healthy. Nothing waits for long: {shares}.{where}"
