"""This module says in a sentence or two what is wrong with the runs, or that they are healthy."""

from collections.abc import Mapping, Sequence

from tfstats_arrow.answers.analyses.bottleneck import Bottleneck
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.answers.blocks.units import counted

_MOSTLY = 0.5


def verdict(findings: Sequence[Finding], accounts: Mapping[str, Sequence[Bottleneck]]) -> str | None:
    """Return the verdict on some runs, or None if they have neither findings nor timings."""
    if findings:
        return _of_finding(findings[0], names_run=len({*accounts, *(each.run for each in findings)}) > 1)
    if len(accounts) > 1:
        healthy = sum(_product_share(rows) >= _MOSTLY for rows in accounts.values())
        runs = counted(len(accounts), "run")
        if healthy == len(accounts):
            return f"Healthy. Each of the {runs} spends most of its time in products and convolutions."
        return f"Nothing stands out in the {runs} whose time is known."
    return next(map(_of_quiet_run, accounts.values()), None)


def _of_finding(first: Finding, *, names_run: bool) -> str:
    fix = first.remedy and f" {first.remedy.partition('. ')[0].removesuffix('.')}."
    run = f"In {first.run}: " if names_run and first.run not in first.brief else ""
    return f"{run}{first.brief}{fix or ''}"


def _product_share(rows: Sequence[Bottleneck]) -> float:
    return sum(row.run_share for row in rows if row.reason == "product")


def _of_quiet_run(rows: Sequence[Bottleneck]) -> str:
    if (products := _product_share(rows)) >= _MOSTLY:
        most = next(row for row in rows if row.reason == "product")
        where = f", led by {most.place}" if most.place else ""
        return f"Healthy. {products:.0%} of the time goes to products and convolutions{where}."
    if rows[0].reason == "unknown":
        return f"Nothing can be said of {rows[0].run_share:.0%} of the time, as its events were lost."
    computing = sum(row.run_share for row in rows if row.reason in ("op", "product"))
    shares = f"computing takes {computing:.0%} of the time, with {products:.0%} in products and convolutions"
    top = next((row for row in rows if row.reason in ("op", "product") and row.place), None)
    where = f" The largest part is {top.place}, with {top.run_share:.0%}." if top else ""
    return f"{'Healthy. Nothing' if computing >= _MOSTLY else 'Nothing'} stands out: {shares}.{where}"
