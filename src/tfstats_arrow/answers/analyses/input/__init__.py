"""This analysis finds the stage of the input pipeline that the model waits for."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Searchable, Stakes
from tfstats_arrow.answers.blocks.model import Block, Finding, table
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.formats.xspace.known_names import pattern_of
from tfstats_arrow.views.advice import Advice

# The advice for each `sort` of stage. The first pattern that matches all of it decides.
_REMEDIES = {
    r"Map": "Give it num_parallel_calls=tf.data.AUTOTUNE, or cache() its results.",
    r"ParallelMap.*|MapAndBatch|ParseExample.*": (
        "Raise its num_parallel_calls if cores are free, make its function cheaper, or cache() its results."
    ),
    r"Generator": (
        "Move that work into a parallel map, or cache() the results, as Python makes one element at a time. A Keras"
        " PyDataset can use several workers."
    ),
    r"FlatMap|Interleave": "Use interleave with num_parallel_calls=tf.data.AUTOTUNE.",
    r".*ParallelInterleave.*": "Raise its cycle_length and num_parallel_calls, or pass deterministic=False.",
    r"TFRecord|TextLine|FixedLengthRecord.*|CSV.*": (
        "Read several files at once, with num_parallel_reads or a parallel interleave, or cache() the records."
    ),
    r"Filter": "Make its predicate cheaper, or filter once and cache() the rest.",
    r"Shuffle.*": "Shrink its buffer, or shuffle file names or indices in place of whole elements.",
    r"Batch.*": "Give it num_parallel_calls, or make the elements smaller before it.",
}
_OTHERWISE = "Make it cheaper, or cache() its results."
_HAS_STAGES = "FROM nodes WHERE kind = 'runtime' AND starts_with(name, 'Iterator::') AND {where}"
_TREE = """
    SELECT repeat('· ', depth) || sort AS stage, label, calls, total_ns, own_ns, waited_ns, function_ns,
           if(is_bottleneck, 'bottleneck', NULL) AS verdict
    FROM input_stages WHERE {where}"""
_STAGES = """
    SELECT run, iterator AS stage, label, calls, total_ns, own_ns, waited_ns FROM input_stages WHERE {runs}
    ORDER BY waited_ns DESC, total_ns DESC, run, stage"""
_PIPELINES_SHARE = """
    SELECT sum(dur_ns) FILTER (p.node_id IS NOT NULL) / nullif(sum(dur_ns), 0)
    FROM ops LEFT JOIN shared_pipeline_nodes p USING (node_id) WHERE device_ns IS NULL"""
_WAITS_IN = "FROM shared_known_events WHERE run = ? AND role = 'loader' AND regexp_full_match(name, ?)"
_NO_STAGE = (
    " No stage of the pipeline was seen at work for much of that, so its threads may lack a free core, or the work"
    " began before the profile did."
)
_FOR_GRAIN = "Make it cheaper, or give Grain more threads with ReadOptions, or more processes with mp_prefetch."
_FOR_TF_DATA = "Give the slow map num_parallel_calls=tf.data.AUTOTUNE, or cache() its results. End with prefetch()."
_FOR_OTHER_LOADERS = Advice(
    "",
    "Make the loading cheaper, or run it on more threads or processes, ahead of the steps.",
    keras="Make the loading cheaper, or give it more workers, as in keras.utils.PyDataset(workers=4).",
)
_LEAST_CAVEAT_SHARE = 0.1
_MOST_STAGES = 20


def _remedy(sort: str, *, is_prefetched: bool) -> str:
    found = next((text for pattern, text in _REMEDIES.items() if re.fullmatch(pattern, sort)), _OTHERWISE)
    return found if is_prefetched else f"{found} End the pipeline with prefetch(), so that it works during the step."


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    where = equals("run", run)
    if db.has(_HAS_STAGES.format(where=where)):
        title = "Input pipeline, from the model back to the source"
        note = "Waited is the part of a stage's own time in which the model waited for it."
        stages = table(db, title, _TREE, limit=_MOST_STAGES, where=where)
        slowest = next((number for number, (*_, verdict) in enumerate(stages.rows) if verdict), None)
        yield replace(stages, note=note, backs=["input"], key_row=slowest)


def _caveats(db: Engine) -> Iterator[str]:
    if db.has(_HAS_STAGES.format(where="true")) and (share := db.value(_PIPELINES_SHARE) or 0) >= _LEAST_CAVEAT_SHARE:
        yield (
            f"{share:.0%} of the time of the host's ops is the input pipeline's. Those ops are in the lists of top ops,"
            " but cost a step only the time in which it waits for input."
        )


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for row in stakes.bottlenecks("loader"):
        subject = row.place if row.op or (row.function and not row.is_loop) else None
        detail, where = "", equals("run", row.run)
        if _waits_in(db, row.run, "Grain"):
            remedy = _FOR_GRAIN
        elif db.has(_HAS_STAGES.format(where=where)):
            stage, detail, remedy = _bottleneck_in_words(db.records(f"FROM input_stages WHERE {where}"))
            if stage:
                subject = f"{subject}, in the stage {stage}," if subject else f"The stage {stage}"
        else:
            remedy = _FOR_TF_DATA if _waits_in(db, row.run, "tf.data") else _FOR_OTHER_LOADERS.remedy(db, row.run)
        waits = f"{subject} keeps {row.waiter} waiting" if subject else f"{row.waiter} waits"
        yield row.finding("input", f"{waits} for input for {row.cost}.{detail}", remedy)


def _waits_in(db: Engine, run: str, library: str) -> bool:
    return db.has(_WAITS_IN, [run, pattern_of("loader", library)])


def _bottleneck_in_words(stages: list[Record]) -> tuple[str | None, str, str]:
    """Return the stage that holds a pipeline up, any further sentence on it, and the remedy."""
    stage = next((stage for stage in stages if stage["is_bottleneck"]), None)
    if not stage:
        return None, _NO_STAGE, _FOR_TF_DATA
    # A user's label is an identifier. TensorFlow's own are like `MapDataset:3`, and it joins two as `fused(a,b)`.
    labels = [part for part in re.split(r"fused\(|[,)]", stage["label"] or "") if part.isidentifier()]
    name = f"{' and '.join(labels)} ({stage['sort']})" if labels else stage["iterator"]
    how = _remedy(stage["sort"], is_prefetched="::Prefetch" in stage["iterator"])
    if stage["waited_ns"] < max(other["waited_ns"] for other in stages if other["function_ns"] or other is stage):
        detail = " Its function takes the threads that the other stages queue for."
        return name, detail, "Make it cheaper, cache() its results, or give the pipeline more cores."
    return name, "", how


ANALYSIS = Analysis(
    "input",
    "Wall clock",
    sql_beside(__file__),
    reused=("input_stages",),
    streamed=("input_stages",),
    searchable=(Searchable("Stages of the input pipeline", _STAGES, _HAS_STAGES.format(where="true")),),
    run_blocks=_run_blocks,
    caveats=_caveats,
    findings=_findings,
)
