"""The tables of summaries."""

from dataclasses import replace

from tfstats_arrow.formats.summaries.restarts import superseded
from tfstats_arrow.schema.inputs import RUN, SOURCE_ID
from tfstats_arrow.schema.table import FLOAT, FLOATS, INT, INTS, NAME, TEXT, Column, Columns, Table, key, table

_WALL_TIME = (INT, "When it was logged, since 1970.")

RESTART_MARKS = table(
    "restart_marks",
    "One row for each time that a writer said it starts from a step, as with `purge_step`.",
    source_id=SOURCE_ID,
    run=RUN,
    step=(INT, "The step from which on earlier values are void."),
    wall_time_ns=(INT, "When the writer logged its next value or, failing that, the mark."),
)


def _series(name: str, doc: str, key_name: str, **own: Column) -> Table:
    shared: Columns = {
        key_name: key("Key. Within a source, it rises in the order of logging."),
        "source_id": SOURCE_ID,
        "run": RUN,
        "tag": (NAME, "The name that it was logged under."),
        "step": (INT, "Its step. Each tag has its own count: Keras's `epoch_loss` counts epochs."),
        "wall_time_ns": _WALL_TIME,
    }
    return replace(
        table(name, doc, **shared, **own), computed=superseded(key_name, RESTART_MARKS, has_values="value" in own)
    )


SCALARS = _series(
    "scalars",
    "One row for each scalar that was logged, with no sampling.",
    "scalar_id",
    value=(FLOAT, "The value, which can be NaN or infinite."),
)

HISTOGRAMS = _series(
    "histograms",
    "One row for each histogram that was logged.",
    "histogram_id",
    edges=(FLOATS, "The edges of the buckets: one more than `counts`, or none. The outer two are the extremes."),
    counts=(FLOATS, "How many values fell into each bucket."),
    sum=(FLOAT, "The sum of the values. NULL from TensorFlow 2, which does not log it."),
    sum_squares=(FLOAT, "The sum of their squares, likewise."),
)

TEXTS = _series(
    "texts",
    "One row for each text that was logged.",
    "text_id",
    text=(TEXT, "The text. The rows of a list or table are parted by line breaks, and its cells by tabs."),
    shape=(INTS, "The shape of that list or table; empty for a plain string."),
)

HPARAMS = table(
    "hparams",
    "One row for each hyperparameter, each time that it was logged. `runs.hparams` has those that apply to a run.",
    hparam_id=key(),
    source_id=SOURCE_ID,
    run=RUN,
    name=(NAME, "Its name."),
    text_value=(TEXT, "Its value as text: `adam`, `0.03`, `16`, `true`, or JSON for a list."),
    float_value=(FLOAT, "Its value, if that is a number."),
    wall_time_ns=_WALL_TIME,
)
