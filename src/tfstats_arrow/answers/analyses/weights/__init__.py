"""This analysis shows what checkpoints hold."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Flaw, Need, Searchable
from tfstats_arrow.answers.analyses.weights import charts
from tfstats_arrow.answers.blocks.model import Alarm, Answer, Block, Notes, drawn, table, with_rest
from tfstats_arrow.answers.blocks.queries import of_which_run
from tfstats_arrow.answers.blocks.units import counted, size
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice
from tfstats_arrow.views.checkpoints import checkpoint_bytes, may_read_values

_CHECKPOINTS = """
    SELECT c.run, checkpoint_name(path){version} AS checkpoint, format, c.num_tensors AS tensors,
           parameters, weight_bytes AS weights_bytes, nullif(slot_bytes, 0) AS optimiser_slots_bytes,
           size_bytes AS on_disk_bytes
    FROM checkpoints c LEFT JOIN (FROM tensor_scopes WHERE depth = 0) USING (checkpoint_id)
    ORDER BY c.run, c.step DESC NULLS LAST, path, checkpoint_id DESC"""

_VERSION = """if(count(*) OVER (PARTITION BY c.run, path) = 1, '',
           ' (version ' || row_number() OVER (PARTITION BY c.run, path ORDER BY checkpoint_id) || ')')"""
_SAVED_OVER = "SELECT 1 FROM checkpoints GROUP BY run, path HAVING count(*) > 1"

_LATEST = """
    SELECT checkpoint_id, run, checkpoint_name(path) FROM checkpoints
    ORDER BY NOT is_complete, step DESC NULLS LAST, path, checkpoint_id DESC LIMIT 1"""

# The scopes at the first depth that has more than one.
_SCOPES = """
    WITH scopes AS (FROM tensor_scopes WHERE checkpoint_id = {checkpoint_id} AND depth > 0 AND parameters > 0)
    SELECT scope, parameters, weight_bytes AS weights_bytes, nullif(slot_bytes, 0) AS optimiser_slots_bytes
    FROM scopes WHERE depth = (SELECT min(depth) FROM (SELECT depth FROM scopes GROUP BY depth HAVING count(*) > 1))
    ORDER BY parameters DESC, scope"""

_PARAMETERS = "SELECT parameters FROM tensor_scopes WHERE checkpoint_id = ? AND depth = 0"
_LARGEST = """
    SELECT label AS tensor, role, dtype, shape::VARCHAR AS shape, size_bytes, sharding FROM tensors
    WHERE checkpoint_id = {checkpoint_id} ORDER BY role <> 'weight', size_bytes DESC NULLS LAST, label"""

# Keras 3 saves a tied weight under each layer, with nothing to tell it from two that were given the same values.
_PERHAPS_TIED = """
    SELECT list(label ORDER BY label), (count(*) - 1) * any_value(num_elements) AS repeated
    FROM tensor_stats JOIN checkpoints USING (checkpoint_id)
    WHERE checkpoint_id = ? AND format IN ('keras', 'weights_h5') AND role = 'weight' AND min < max
    GROUP BY content_hash, dtype, shape HAVING count(*) > 1 ORDER BY repeated DESC, 1"""

_NOT_FINITE = """
    SELECT c.run, checkpoint_name(path) AS checkpoint, label AS tensor, nan_count AS nans,
           inf_count AS infinities, num_elements AS elements
    FROM tensor_stats JOIN checkpoints c USING (checkpoint_id) WHERE nan_count + inf_count > 0
    ORDER BY nan_count = 0, c.step, path, role <> 'weight', label"""
_ONLY_LEFTOVERS = """
    SELECT min(path) FROM checkpoints GROUP BY run
    HAVING bool_and(contains(path, '.orbax-checkpoint-tmp')) ORDER BY 1"""
_TENSORS = """
    SELECT run, label, step, role, dtype, shape::VARCHAR AS shape, size_bytes FROM tensors
    ORDER BY size_bytes DESC, run, step DESC, label"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    for checkpoint_id, run, name in db.rows(_LATEST):
        yield table(db, "Checkpoints", _CHECKPOINTS, version=f" || {_VERSION}" if db.has(_SAVED_OVER) else "")
        if full and (parameters := db.value(_PARAMETERS, [checkpoint_id])):
            yield Answer(f"parameters{of_which_run(db, run)}", f"{parameters:,}")
        if may_read_values(db, full=full):
            yield from _ties(db, checkpoint_id, f"{run}/{name}")
        scopes = table(db, f"Scopes of {run}/{name}", _SCOPES, checkpoint_id=checkpoint_id)
        yield with_rest(scopes, "parameters weights_bytes optimiser_slots_bytes")
        largest = table(db, f"Largest tensors of {run}/{name}, weights first", _LARGEST, checkpoint_id=checkpoint_id)
        yield with_rest(largest, "size_bytes")
        yield from _values(db, full)


def _ties(db: Engine, checkpoint_id: int, name: str) -> Iterator[Block]:
    if equal := db.rows(_PERHAPS_TIED, [checkpoint_id]):
        one, other, *_ = equal[0][0]
        fewest = db.value(_PARAMETERS, [checkpoint_id]) - sum(repeated for _, repeated in equal)
        text = (
            f"Some weights have the same values, such as {one} and {other}. Keras does not record whether they are"
            f" tied. If all are, the model has only {counted(fewest, 'parameter')}."
        )
        yield Notes(f"Equal weights of {name}", [text])


def _values(db: Engine, full: bool) -> Iterator[Block]:
    if not may_read_values(db, full=full):
        total = checkpoint_bytes(db)
        unread = f"The {size(total)} of values were not looked at. `tfstats check` verifies them and finds NaNs."
        yield Notes("Values", [unread])
        return
    not_finite = replace(table(db, "Tensors with NaNs or infinities", _NOT_FINITE), backs=["nan"])
    yield not_finite if not_finite.rows else Notes("Values", [_all_finite(db)])
    if full:
        yield drawn(charts.tensors, db, None, "l2_norm", None)
    if full and not_finite.rows and not db.has("FROM tensor_stats WHERE nan_count > 0"):  # a NaN has its own story
        run, name, tensor, _, infinities, _ = not_finite.rows[0]
        text = f"The tensor {tensor} of {run}/{name} has {counted(infinities, 'infinite value')}."
        if len(not_finite.rows) > 1:
            text += f" In all, {len(not_finite.rows):,} stored tensors are not finite."
        yield Alarm("infinite", text, not_finite.code)


def _all_finite(db: Engine) -> str:
    ((read, listed),) = db.rows("SELECT count(content_hash), count(*) FROM tensor_stats")
    which = "any tensor" if read == listed else f"the {read:,} of {listed:,} tensors that can be read"
    return f"No NaN or infinity in {which}." if read else "No tensor can be read."


def _flaws(db: Engine) -> Iterator[Flaw]:
    """Yield a note for each tensor that has infinities but no NaNs.

    It is only a note because masks hold infinities on purpose. The training analysis reports tensors with NaNs.
    """
    query = """
        SELECT path, label, inf_count
        FROM tensor_stats JOIN checkpoints c USING (checkpoint_id) WHERE inf_count > 0 AND nan_count = 0
        ORDER BY c.run, c.step, path, role <> 'weight', label"""
    for path, label, infinities in db.rows(query):
        yield Flaw("note", "infinity", path, None, f"the tensor {label!r} has {counted(infinities, 'infinite value')}")
    for (path,) in db.rows(_ONLY_LEFTOVERS):
        yield Flaw("damage", "incomplete", path, None, "its run has no save that was finished")


ANALYSIS = Analysis(
    "weights",
    "Model",
    sql_beside(__file__),
    listed=("checkpoint_name",),
    needs=(
        Need(
            "What the values are",
            "tensor",
            "FROM tensor_stats WHERE content_hash IS NOT NULL",
            advice.CHECKPOINT,
            applies="FROM graphs WHERE NOT EXISTS (FROM checkpoints)",
        ),
    ),
    examples=(Example("tensors", 'db.sql("FROM tensor_stats").df()', "the range and NaNs of each tensor"),),
    searchable=(Searchable("Tensors", _TENSORS, "FROM tensors"),),
    blocks=_blocks,
    flaws=_flaws,
)
