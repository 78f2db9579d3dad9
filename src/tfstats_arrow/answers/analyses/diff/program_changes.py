"""This module compares what XLA compiled on two sides, without any timings.

Instructions are matched by what they compute, so names and the places of lines make no difference. What is left over on
either side is the change, and belongs to its line.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds, Verdict, measured
from tfstats_arrow.answers.blocks.units import at_most
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.moved_lines import Line, moved

METRICS = ("flops", "accessed_bytes", "collective_bytes", "peak_bytes")
NO_LINE = "(no line)"
_PROGRAMS = """
    SELECT program_id, run, coalesce(name, '') AS name, parameter_shapes, flops, accessed_bytes, peak_bytes,
           program_id IN (SELECT program_id FROM hlo_instructions WHERE opcode = 'while' AND trip_count IS NULL)
               AS has_open_loop
    FROM hlo_programs ORDER BY single_trip_bytes DESC, program_id"""
# An op in a fusion has its own operations and line, but only the fusion reads and writes memory. A loop of unknown
# length counts once. The result of an asynchronous collective is on the instruction that ends it.
_ITEMS = r"""
    WITH listed AS (
        SELECT *, coalesce(executions, 1)::DOUBLE AS times, if(opcode = 'custom-call', detail, opcode) AS op,
               dtype || coalesce(replace(shape::VARCHAR, ' ', ''), '') AS result,
               shared_own_name(source_function) AS function,
               regexp_matches(opcode, '^(all-|collective-|reduce-scatter|ragged-all)') AS is_collective
        FROM hlo_instructions WHERE role <> 'applied' AND NOT shared_runs_others(opcode))
    SELECT program_id, function, source_file, source_line, parse_filename(op_name, 'forward_slash'), op, result,
           times * if(opcode = 'fusion', 0, flops), times * if(fusion_id IS NULL, coalesce(accessed_bytes, 0), 0),
           times * if(is_collective AND opcode NOT LIKE '%-start', coalesce(result_bytes, 0), 0), 0
    FROM listed WHERE opcode NOT IN ('parameter', 'constant', 'bitcast', 'get-tuple-element')
    UNION ALL
    SELECT h.program_id, function, h.source_file, h.source_line, NULL, '', concat(h.dtype, h.shape::VARCHAR), 0, 0, 0,
           held_bytes
    FROM program_holders h LEFT JOIN listed USING (instruction_id)"""
_NOT_WORTH_NAMING = ("", "fusion", "tuple", "broadcast", "copy")
_MOST_NAMED = 3


class _Item(NamedTuple):
    """An instruction, or a buffer that is live at the peak."""

    line: Line | None
    kind: str | None  # the framework's primitive
    op: str
    result: str
    amounts: tuple[float | None, ...]  # one for each of METRICS

    @property
    def signature(self) -> tuple[object, ...]:
        return self.op, self.result, self.amounts


@dataclass
class _Program:
    row: Record
    items: list[_Item] = field(default_factory=list)

    def total(self, metric: str) -> float | None:
        """Return the program's own figure or, where that is unknown, the sum of what is known."""
        if metric == "peak_bytes" or self.row.get(metric) is not None:
            return None if self.row[metric] is None else float(self.row[metric])
        return _sum(self.items, metric)

    @property
    def is_fused(self) -> bool:
        return any(item.op == "fusion" for item in self.items)


def program_changes(base: Engine, new: Engine, thresholds: Thresholds) -> Iterator[Change]:
    """Yield the changes of each pair of programs and of their lines. There are none unless both sides have programs."""
    if not (base.has("FROM hlo_programs") and new.has("FROM hlo_programs")):
        return
    olds, news = _programs(base), _programs(new)
    largest = {metric: max(each.total(metric) or 0 for each in olds) for metric in METRICS}
    has_runs = len({each.row["run"] for each in olds} & {each.row["run"] for each in news}) > 1
    seen: Counter[tuple[str, str]] = Counter()
    for old, fresh in _paired(olds, news, has_runs=has_runs):
        known = (fresh or old or olds[0]).row
        seen[known["run"] * has_runs, known["name"]] += 1  # a function has a program for each shape of its arguments
        series = known["name"] + (f" #{count}" if (count := seen[known["run"] * has_runs, known["name"]]) > 1 else "")
        if old and fresh:
            changes = _changes(old, fresh, largest, thresholds)
        else:
            sides = [side.total("flops") if side else None for side in (old, fresh)]
            alone = measured("program", known["name"], "flops", sides[0], sides[1], largest["flops"])
            changes = [replace(alone, verdict="added" if fresh else "removed")]
        yield from (replace(each, run=known["run"] if has_runs else None, series=series) for each in changes)


def _programs(side: Engine) -> list[_Program]:
    """Return a side's programs, the largest first."""
    programs = {row["program_id"]: _Program(row) for row in side.records(_PROGRAMS)}
    for program_id, function, file, number, kind, op, result, *amounts in side.rows(_ITEMS):
        line = Line(function, file, number) if file and number else None
        programs[program_id].items.append(_Item(line, kind, op, result, tuple(amounts)))
    return list(programs.values())


def _paired(
    olds: list[_Program], news: list[_Program], *, has_runs: bool
) -> Iterator[tuple[_Program | None, _Program | None]]:
    """Pair programs by their name and arguments, or else by one of the two. The largest two are paired in any case."""
    largest, olds, news = (olds[0], news[0]), olds.copy(), news.copy()
    for columns in (("name", "parameter_shapes"), ("name",), ("parameter_shapes",)):
        unpaired = defaultdict(list)
        for each in news:
            unpaired[repr([each.row[column] for column in (*columns, *["run"] * has_runs)])].append(each)
        for old in olds.copy():
            if others := unpaired[repr([old.row[column] for column in (*columns, *["run"] * has_runs)])]:
                olds.remove(old)
                news.remove(others[0])
                yield old, others.pop(0)
    if olds and news and (olds[0], news[0]) == largest:
        yield olds.pop(0), news.pop(0)
    yield from ((old, None) for old in olds)
    yield from ((None, new) for new in news)


def _changes(old: _Program, new: _Program, largest: dict[str, float], thresholds: Thresholds) -> list[Change]:
    gone, come = _left_over(old.items, new.items)
    totals = [_total_change(old, new, metric, largest[metric], thresholds) for metric in METRICS]
    if any(item.amounts[0] is None for item in (*gone, *come)):
        totals[0] = _doubted(totals[0], "ops without a count of their FLOPs have changed", thresholds)
    if old.is_fused != new.is_fused:
        totals[1] = _doubted(
            totals[1], "only one side's ops are fused, as when the other is not compiled yet", thresholds
        )
    if old.row["has_open_loop"] != new.row["has_open_loop"]:
        why = "one side has a loop of unknown length, which counts once"
        totals[:3] = (_doubted(replace(total, verdict="changed"), why, thresholds) for total in totals[:3])
    elif new.row["has_open_loop"]:
        totals[0] = replace(totals[0], explanation="A loop of unknown length counts once, on both sides.")
    compared = [total for total in totals if total.delta is not None and (total.base or total.new)]
    by_line: dict[Line | None, tuple[list[_Item], list[_Item], list[_Item]]] = defaultdict(lambda: ([], [], []))
    for number, items in enumerate((gone, come, new.items)):
        for item in items:
            by_line[item.line][number].append(item)
    lines = (row for line, items in by_line.items() for row in _line_changes(line, *items, compared, thresholds))
    return [*(total for total in totals if total.base or total.new or total.metric == "flops"), *lines]


def _total_change(old: _Program, new: _Program, metric: str, largest: float, thresholds: Thresholds) -> Change:
    change = measured("program", new.row["name"], metric, old.total(metric), new.total(metric), largest)
    if change.delta is None:
        why = "a side has no plan of its memory, as when its file of buffers is missing"
        return replace(change, verdict="unknown", detail=why, doubt=why)
    if not change.delta:
        return change
    # A dump also has a tiny program for each op that ran by itself, and those must not fail the gate.
    growth, matters = change.delta / (change.base or 1), abs(change.delta) >= thresholds.min_effect * largest
    verdict: Verdict = "changed"
    if metric == "peak_bytes" and matters and abs(growth) >= thresholds.min_change:
        verdict = "worse" if growth > 0 else "better"
    elif metric != "peak_bytes" and thresholds.max_work_growth is not None and growth > thresholds.max_work_growth:
        verdict = "worse" if (change.new or 0) >= thresholds.min_effect * largest else verdict
    return replace(change, verdict=verdict)


def _doubted(change: Change, why: str, thresholds: Thresholds) -> Change:
    if change.verdict == "worse" and change.metric == "flops":  # what is known has grown too much already
        return replace(change, detail=why)
    return replace(change, verdict="unknown", detail=why, doubt=None if thresholds.max_work_growth is None else why)


def _left_over(old: Sequence[_Item], new: Sequence[_Item]) -> tuple[list[_Item], list[_Item]]:
    """Return the items that only one side has. Old ones get the new place of their line, where that is still there.

    Of items that are alike, as in a model's layers, those on the same line are paired first.
    """
    contents = []
    for items in (old, new):
        kinds = defaultdict(set)
        for item in items:
            if item.line and item.kind:
                kinds[item.line].add(item.kind)
        contents.append({line: frozenset(own) for line, own in kinds.items()})
    places = moved(*contents)
    gone, come = [item._replace(line=item.line and places.get(item.line, item.line)) for item in old], list(new)
    for key in (lambda item: (item.line, item.signature), lambda item: item.signature):
        shared = Counter(map(key, gone)) & Counter(map(key, come))
        for side in (gone, come):
            room, kept = shared.copy(), []
            for item in side:
                room[key(item)] -= 1
                kept += [item] if room[key(item)] < 0 else []
            side[:] = kept
    return gone, come


def _line_changes(
    line: Line | None,
    gone: list[_Item],
    come: list[_Item],
    now: list[_Item],
    totals: list[Change],
    thresholds: Thresholds,
) -> Iterator[Change]:
    """Yield a row for each of a line's figures that changed, or one for its FLOPs if only its ops or types did."""
    detail, rows = _detail(gone, come), []
    for total in totals:
        if delta := _sum(come, total.metric) - _sum(gone, total.metric):
            after = _sum(now, total.metric)
            whole = max(total.base or 0, total.new or 0)
            change = measured("line", str(line or NO_LINE), total.metric, max(after - delta, 0), after, whole)
            verdict: Verdict = "changed" if detail or abs(delta) >= thresholds.min_effect * whole else "same"
            share = delta / total.delta if total.delta else None
            rows.append(replace(change, delta=delta, verdict=verdict, explained_share=share))
    if detail and not rows:
        flops = _sum(now, "flops")
        rows.append(replace(measured("line", str(line or NO_LINE), "flops", flops, flops, 1), verdict="changed"))
    return (replace(row, detail=detail, **(line._asdict() if line else {})) for row in rows)


def _detail(gone: Sequence[_Item], come: Sequence[_Item]) -> str | None:
    """Return how a line's ops differ: in their kinds, or else in the type or shape of the costliest."""
    old, new = ([item for item in side if item.op not in _NOT_WORTH_NAMING] for side in (gone, come))
    old_ops, new_ops = ({item.op for item in side} for side in (old, new))
    said = [
        f"{verb} {', '.join(at_most(_MOST_NAMED, sorted(ops)))}"
        for verb, ops in (("adds", new_ops - old_ops), ("drops", old_ops - new_ops))
        if ops
    ]
    if both := [item for item in new if item.op in old_ops]:
        after = max(both, key=lambda item: (item.amounts[0] or 0, item.result))
        before = max(
            (item for item in old if item.op == after.op), key=lambda item: (item.amounts[0] or 0, item.result)
        )
        said += (
            [f"{after.op} {before.result} to {after.result}"]
            if "tuple" != before.result != after.result != "tuple"
            else []
        )
    return "; ".join(said) or None


def _sum(items: Sequence[_Item], metric: str) -> float:
    place = METRICS.index(metric)
    return float(sum(item.amounts[place] or 0 for item in items))
