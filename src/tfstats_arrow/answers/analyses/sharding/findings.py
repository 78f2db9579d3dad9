"""This module splits the time in collectives into findings: a late device, a resharding, small ones, and the rest."""

from collections.abc import Iterator

from tfstats_arrow.answers.analyses.analysis import Stakes
from tfstats_arrow.answers.analyses.bottleneck import LEAST_SHARE, Bottleneck, shares_one_cpu
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.answers.blocks.queries import equals, one_of
from tfstats_arrow.answers.blocks.units import at_most, code_place, counted, duration, size
from tfstats_arrow.engine.engine import Engine, Record

_LEAST_WAITING = 0.07  # of the average device's time. With two devices, only one of them waits.
_FEWEST_SMALL = 8  # in a step
_SMALL = "payload_bytes < 1e6"  # for which the latency is longer than the transfer
_RESHARDS = "is_inserted AND opcode IN ('all-gather', 'all-to-all', 'collective-permute')"
_SUMMED = """
    SELECT *, sum({share}) OVER () AS all_share, sum(calls_per_step) OVER () AS all_calls_per_step
    FROM time_by_collective WHERE {where} ORDER BY {share} DESC"""
# The place in which the late devices spend the most time beyond what the others do.
_EXCESS = """
    WITH steady AS (SELECT *, {late} AS is_late FROM wall_clock WHERE {run} AND is_steady AND is_main),
    sides AS (SELECT is_late, count(DISTINCT (step_id, device)) AS steps FROM steady GROUP BY is_late)
    SELECT function, source_file, source_line, if(source_file IS NULL, name, NULL) AS name,
           sum(if(is_late, dur_ns, -dur_ns) / steps) AS excess_ns
    FROM steady JOIN sides USING (is_late) WHERE cause <> 'collective' AND reason <> 'idle'
    GROUP BY ALL ORDER BY excess_ns DESC, source_line, name LIMIT 1"""
# The nearest instructions on one side of a collective that are arguments, or have a line other than its own.
_NEIGHBOUR = """
    WITH RECURSIVE near(id, hops, is_unchanged) AS (
        SELECT $id::BIGINT, 0, true
        UNION
        SELECT {far}, hops + 1,
               is_unchanged AND (hops = 0 OR regexp_matches(name, 'convert|copy|bitcast|reshape|transpose'))
        FROM near JOIN hlo_edges ON {near} = id AND NOT is_control JOIN hlo_instructions ON instruction_id = id
        WHERE hops < 6)
    SELECT source_file, source_line,
           if(opcode = 'parameter' AND role = 'entry' AND is_unchanged, op_name, NULL) AS argument
    FROM near JOIN hlo_instructions ON instruction_id = id
    WHERE source_line IS NOT NULL AND source_line IS DISTINCT FROM $line OR argument IS NOT NULL
    ORDER BY hops, result_bytes DESC, id LIMIT 1"""
_FOR_LATE_CODE = "Even out that work between the {0}s, or make it faster."
_FOR_LATE_MACHINE = "Check that {0}'s share of the data, and its hardware: its clock rate, and what else runs on it."
_FOR_RESHARDING = (
    "Give the array the same sharding where it is made and where it is used. Look for a with_sharding_constraint or"
    " an out_shardings there that does not match."
)
_FOR_ARGUMENTS = (
    "Pass that argument with the sharding in which it is used. If it is split to save memory, give each device a"
    " larger batch, so that the gather can hide behind computing."
)
_FOR_SMALL = (
    "Exchange them together: move the collective out of its loop, or stack the arrays and send them in one call."
)
_FOR_THE_REST = "Give each device more work for each exchange, or shard the arrays so that less has to move."
_FOR_UNEVEN = "Even out the work of each step between the devices, as by bucketing examples by their length."


def findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for run, rows in stakes.accounts.items():
        for row in rows:
            if row.reason == "collective" and max(row.run_share, row.steady_share or 0) >= _LEAST_WAITING:
                yield from list(_of_run(db, run)) or _unmatched(db, row)


def _unmatched(db: Engine, row: Bottleneck) -> Iterator[Finding]:
    """Yield a finding for time in collectives whose executions could not be told, as where their starts are missing."""
    told = db.value("SELECT sum(run_share) FROM time_by_collective WHERE run = ?", [row.run]) or 0
    if row.run_share >= max(LEAST_SHARE, 2 * told):
        text = f"{row.waiter} waits for collectives that overlap no computation for {row.cost}."
        yield row.finding("collectives", text, _FOR_THE_REST)


def _of_run(db: Engine, run: str) -> Iterator[Finding]:
    lags = db.records(f"FROM device_lags WHERE {equals('run', run)}")
    late = [lag for lag in lags if lag["is_straggler"] and lag["run_share"] >= LEAST_SHARE]
    if late := [lag for lag in late if 2 * lag["run_share"] >= late[0]["run_share"]]:
        yield _straggler(db, run, lags, late)
    # Waits have a finding of their own if a device is late. Devices that share a CPU mostly wait for its cores.
    of_rest = "transfer_share" if late or shares_one_cpu(db, run) else "run_share"
    where = equals("run", run)
    for condition, worded in ((_SMALL, _many_small), (_RESHARDS, _resharding), ("true", _the_rest)):
        share = of_rest if worded is _the_rest else "transfer_share"
        query = _SUMMED.format(share=share, where=f"{where} AND {condition}".removesuffix(" AND true"))
        top = next(iter(db.records(query)), None)
        if late and top and top["wait_ns"] is None:
            continue  # its time may all be waiting for the late device
        if top and top["all_share"] >= LEAST_SHARE and (words := worded(db, top)):
            reason, text, remedy = words
            yield Finding(
                *(run, "collectives", text, " ".join(query.split()), top["all_share"]),
                round(top["all_share"] * top["exposed_ns"] / top["run_share"]),
                reason=reason,
                function=_function(top),
                source_file=top["source_file"],
                source_line=top["source_line"],
                remedy=remedy,
            )
            where += f" AND ({condition}) IS NOT true"


def _straggler(db: Engine, run: str, lags: list[Record], late: list[Record]) -> Finding:
    hosts, devices, latest = {lag["host"] for lag in late}, [lag["device"] for lag in late], late[0]
    is_whole_host = len(late) == sum(lag["host"] in hosts for lag in lags)
    noun, names = ("host", sorted(hosts)) if is_whole_host else ("device", devices)
    (most,) = db.records(_EXCESS.format(late=one_of("device", devices), run=equals("run", run)))
    place = code_place(most["source_file"], most["source_line"], most["function"]) or most["name"]
    is_placed = place and 2 * most["excess_ns"] * latest["num_steps"] >= latest["lag_ns"]
    text = f"{', '.join(at_most(3, names))} {'comes' if len(names) == 1 else 'come'} late to the collectives"
    text += f", held up in {place}" if is_placed else ""
    text += f", and the other {noun}s wait for {latest['run_share']:.0%} of the time."
    text += f" That is so in {latest['late_steps']:,} of {counted(latest['num_steps'], 'step')}."
    return Finding(
        *(run, "straggler", text, f"FROM device_lags WHERE {equals('run', run)}", latest["run_share"]),
        latest["lag_ns"],
        **({key: most[key] for key in ("function", "source_file", "source_line")} if is_placed else {}),
        remedy=(_FOR_LATE_CODE if is_placed else _FOR_LATE_MACHINE).format(noun),
    )


def _many_small(db: Engine, top: Record) -> tuple[str, str, str] | None:
    if top["all_calls_per_step"] < _FEWEST_SMALL:
        return None
    text = f"{top['all_calls_per_step']:,.0f} small collectives in each step take {top['all_share']:.0%} of the time,"
    return "small_collectives", f"{text} led by {_described(top)}{_within(top)}.", _FOR_SMALL


def _resharding(db: Engine, top: Record) -> tuple[str, str, str]:
    own = {"id": top["instruction_id"], "line": top["source_line"]}
    before, after = (
        next(iter(db.records(_NEIGHBOUR.format(near=near, far=far), own)), {})
        for near, far in (("dst_id", "src_id"), ("src_id", "dst_id"))
    )
    argument = before.get("argument") if top["opcode"] == "all-gather" else None
    text = f"Resharding takes {top['all_share']:.0%} of the time, led by {_described(top)}"
    if argument:
        return "resharding", f"{text}, which fetches the argument {argument}{_within(top, 'for')}.", _FOR_ARGUMENTS
    use = code_place(after.get("source_file"), after.get("source_line")) if top["source_file"] else None
    where = f"{_within(top, 'between')} and {use}" if use else _within(top, "near")
    return "resharding", f"{text} that the partitioner inserted{where}.", _FOR_RESHARDING


def _the_rest(db: Engine, top: Record) -> tuple[str, str, str]:
    text = f"Collectives that overlap no computation take {top['all_share']:.0%} of the time, led by {_described(top)}"
    text += f"{_within(top)}."
    if top["all_share"] >= top["run_share"] and 2 * (top["wait_ns"] or 0) > top["exposed_ns"]:
        text += f" Of its {duration(top['exposed_ns'])}, {duration(top['wait_ns'])} is waiting for the last device."
        return "collective", text, _FOR_UNEVEN
    return "collective", text, _FOR_THE_REST


def _described(row: Record) -> str:
    """Return a phrase such as `an all-gather of 32.0 MiB along data`."""
    name = row["opcode"] or "collective"
    payload = "" if row["payload_bytes"] is None else f" of {size(row['payload_bytes'])}"
    axes = f" along {' and '.join(row['mesh_axes'])}" if row["mesh_axes"] else ""
    return f"{'an' if name[0] in 'aA' else 'a'} {name}{payload}{axes}"


def _function(row: Record) -> str | None:
    return next((name for name in reversed((row["source_function"] or "").split(".")) if name.isidentifier()), None)


def _within(row: Record, word: str = "in") -> str:
    place = code_place(row["source_file"], row["source_line"], _function(row))
    return f" {word} {place}" if place else ""
