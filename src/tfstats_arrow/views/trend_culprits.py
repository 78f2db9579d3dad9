"""This module finds what explains a change in a history, from the accounts of the runs before and after it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfstats_arrow.engine.batches import in_batches
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.accounts import ENTRIES, NAMES, Account, Difference, Key, Part
from tfstats_arrow.views.edits import Edit, Steps, edits
from tfstats_arrow.views.machine import Machine, is_bystander, machine_of

_ENTRIES = ENTRIES.format(name=NAMES["line"], rows="accounts JOIN chosen USING (run)")
_LEAST_EXPLAINED = 0.1  # of a change, for a part to be named
_STANDARD_ERRORS = 4  # by which a culprit stands out. Its noise is known from only a few runs.
_LEAST_NOISE = 0.01  # of a part's time
_MOST_CANDIDATES = 3


@dataclass(frozen=True)
class Departure:
    """A run that differs from the usual, with the runs that show the usual time and those that show the new one."""

    run: Record
    usual: Sequence[Record]
    changed: Sequence[Record]


def explain(db: Engine, departures: Sequence[Departure]) -> None:
    """Set in each departing run its culprit or else its candidates, and what the machine did."""
    needed = {run["run"] for each in departures for run in (*each.usual, *each.changed)}
    db = db.scoped(for_page=True) if db.memory else db
    accounts = accounts_of(db, needed)
    for departure in departures:
        if departure.usual:
            difference = difference_of(db, accounts, departure)
            _blame(departure.run, difference, _edits(db, departure, difference))


def accounts_of(db: Engine, runs: set[str]) -> pa.Table:
    """Return these runs' rows of `shared_run_accounts`."""
    query = "FROM shared_run_accounts WHERE list_contains(?, run)"
    engines = [db] if db.is_long_history and not db.lacks_rollups else [batch.db for batch in in_batches(db, runs)]
    tables = [engine.scoped(for_page=True).arrow(query, [sorted(runs)]) for engine in engines]
    return pa.concat_tables(table.cast(tables[0].schema) for table in tables)


def difference_of(db: Engine, accounts: pa.Table, departure: Departure) -> Difference:
    old, new = (_account(db, accounts, runs) for runs in (departure.usual, departure.changed))
    return Difference(old, new, "line", last_run=departure.run["run"])


def _account(db: Engine, accounts: pa.Table, runs: Sequence[Record]) -> Account:
    chosen = pa.table({"run": [run["run"] for run in runs], "sample": range(len(runs))})
    return Account(db.arrow(_ENTRIES, accounts=accounts, chosen=chosen), len(runs))


def _edits(db: Engine, departure: Departure, difference: Difference) -> Mapping[Key, Edit]:
    """Return what was edited since the last usual run. That takes a look at every op, which an outlier is not worth."""
    if departure.run["verdict"] == "outlier":
        return {}
    names = departure.usual[-1]["run"], departure.run["run"]
    page = db.scoped(names, for_page=True)
    old, new = (
        Steps(page, page.arrow("SELECT step_id FROM shared_trend_steps WHERE run = ?", [name])) for name in names
    )
    return edits(difference, old, new, "line")


def _blame(run: Record, difference: Difference, edited: Mapping[Key, Edit]) -> None:
    change = run["change_ns"]
    machine = machine_of(difference.parts, edited)
    run["explanation"] = machine.in_words(change)
    movers = {key: part for key, part in difference.parts.items() if part.delta / change >= _LEAST_EXPLAINED}
    beyond = {key: _beyond_noise(difference, part, machine) / abs(change) for key, part in movers.items()}
    culprits = [key for key in movers if beyond[key] >= _LEAST_EXPLAINED]
    if culprits:
        key = max(culprits, key=lambda key: (not is_bystander(movers[key], edited.get(key, Edit())), beyond[key]))
        part = movers[key]
        run.update(name=part.name, reason=part.reason, explained_share=part.delta / change)
        run.update(part.line._asdict() if part.line else {}, detail=edited.get(key, Edit()).in_words(part.subject))
    elif not machine.explains(change):
        largest = sorted(movers.values(), key=lambda part: -abs(part.delta))
        run["candidates"] = [part.name for part in largest[:_MOST_CANDIDATES]] or None


def _beyond_noise(difference: Difference, part: Part, machine: Machine) -> float:
    """Return how far a part moved beyond what the machine did, or 0 if its own noise between runs can explain that."""
    old, new = difference.times(part)
    fast, slow = (old, new) if part.delta > 0 else (new, old)
    fast = fast * machine.scale(part.delta)
    freedom = len(fast) + len(slow) - 2
    if freedom < 1:
        return 0
    noise = math.sqrt((len(fast) * fast.var() + len(slow) * slow.var()) / freedom)
    error = max(noise, _LEAST_NOISE * fast.mean()) * math.sqrt(1 / len(fast) + 1 / len(slow))
    moved = float(np.mean(slow) - np.mean(fast))
    return moved if moved >= _STANDARD_ERRORS * error else 0
