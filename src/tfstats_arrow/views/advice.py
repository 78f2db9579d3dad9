"""This module has all the advice on how to record what the files lack, worded for the framework that wrote them."""

from dataclasses import dataclass

import duckdb

from tfstats_arrow.engine.engine import Engine

_LAUNCH_ONLY = """
    SELECT DISTINCT device FROM nodes WHERE kind IN ('launch', 'kernel') AND {}
    GROUP BY run, device HAVING NOT bool_or(kind = 'kernel') ORDER BY device"""
_FRAMEWORKS = ("session", "keras", "function", "jax")


def untraced_kernels(
    db: Engine, condition: str = "true", hence: str = "the times there are launch times on the host, not GPU time"
) -> list[str]:
    """Return a list of one warning if, among the nodes that meet the condition, a GPU has launches and no kernels."""
    devices = ", ".join(device for (device,) in db.rows(_LAUNCH_ONLY.format(condition)))
    return [f"No kernels were traced on {devices}: {hence}. {KERNELS.how(db)}"] if devices else []


def uses_keras(db: Engine, run: str) -> bool:
    return db.has("FROM shared_frameworks WHERE run = ? AND uses_keras", [run])


@dataclass(frozen=True)
class Advice:
    """Something that the files lack, and how to record it in each framework.

    A framework without a sentence of its own, or an unknown one, gets the `general` one.
    """

    lack: str
    general: str
    session: str = ""
    keras: str = ""
    function: str = ""
    jax: str = ""

    def for_framework(self, framework: str | None) -> str:
        return (framework and getattr(self, framework)) or self.general

    def how(self, db: Engine, run: str | None = None) -> str:
        """Return the advice for the framework of one run, or for those of all runs."""
        query = "SELECT DISTINCT framework FROM shared_frameworks WHERE $run IS NULL OR run = $run ORDER BY framework"
        frameworks = [framework for (framework,) in db.rows(query, {"run": run})]
        return " ".join(dict.fromkeys(map(self.for_framework, frameworks))) or self.general

    def remedy(self, db: Engine, run: str) -> str:
        """Return the advice for how a run is written, which for Keras is the same on any back end."""
        return self.keras if self.keras and uses_keras(db, run) else self.how(db, run)

    def explained(self, db: Engine, run: str | None = None) -> str:
        """Return what is lacking, followed by how to record it."""
        return f"{self.lack}. {self.how(db, run)}"

    def as_macro(self, name: str) -> str:
        """Return the SQL of a macro that takes a framework and gives its advice."""
        cases = (f"WHEN '{each}' THEN {duckdb.ConstantExpression(self.for_framework(each))}" for each in _FRAMEWORKS)
        general = duckdb.ConstantExpression(self.general)
        return f"CREATE MACRO {name}(framework) AS CASE framework {' '.join(cases)} ELSE {general} END;\n"


_FULL_TRACE = "Session.run records them with trace_level=FULL_TRACE."
_LOG_GRAPH = "Log the function's graph in the same folder, with tf.summary.graph."
# The callback logs the functions that first run during its profile. Its `write_graph` logs only a diagram of layers.
_LOG_KERAS_GRAPH = (
    "keras.callbacks.TensorBoard logs the step's graph if it profiles the model's very first batch, as with"
    " profile_batch=(1, 20)."
)
_CUPTI = "CUPTI must be on the library path."
_KEEP_PROGRAMS = "The profile's .xplane.pb file holds XLA's programs, unless enable_hlo_proto was turned off."

TIMINGS = Advice(
    "no op was timed",
    "Record a profile, with tf.profiler.experimental, Keras's profile_batch or jax.profiler, or call Session.run with"
    " trace_level=FULL_TRACE.",
    session=_FULL_TRACE,
    keras="Record them with keras.callbacks.TensorBoard(profile_batch=(5, 24)).",
    function="Run the steps inside tf.profiler.experimental.Profile.",
    jax="Run the steps inside jax.profiler.trace, and wait for them with block_until_ready.",
)
STEPS = Advice(
    "no step has a time",
    'Wrap each step in tf.profiler.experimental.Trace("train", step_num=n, _r=1) or jax.profiler.StepTraceAnnotation.',
    session="Trace each Session.run with trace_level=FULL_TRACE.",
    keras="keras.callbacks.TensorBoard(profile_batch=(5, 24)) marks the steps that it profiles.",
    function='Wrap each step in tf.profiler.experimental.Trace("train", step_num=n, _r=1).',
    jax='Wrap each step in jax.profiler.StepTraceAnnotation("train", step_num=n).',
)
WAITING = Advice(
    "if a step does not wait for its results, its time is only that of handing the work over",
    "Fetch a result inside each step.",
    function="Call .numpy() on a result inside each step.",
    jax="Call block_until_ready on a result inside each step.",
)
PYTHON_CALLS = Advice(
    "Python's calls were not traced",
    'To see which, wrap each part in tf.profiler.experimental.Trace("name").',
    jax='To see the function, set python_tracer_level=1, or wrap each part in jax.profiler.TraceAnnotation("name").',
)
NEW_SHAPES = Advice(
    "a function is compiled for each shape of its arguments",
    "Keep the shapes fixed: pad the batches, or drop the last short one.",
    keras="Keep the shapes fixed: pad the batches, or batch with drop_remainder=True.",
)
COMPILING = Advice(
    "a function is compiled for each new kind of arguments",
    "Pass tensors of fixed shapes in place of Python values, and create the function only once.",
    jax="Keep shapes and static arguments fixed, and apply jax.jit only once.",
)
KERNELS = Advice(
    "no kernels were traced",
    f"The profiler needs the GPU's tracing library: {_CUPTI}",
    session=f"{_FULL_TRACE} {_CUPTI}",
)
MEMORY = Advice(
    "there are no memory statistics",
    "tf.profiler.experimental records them for a GPU or TPU, at host_tracer_level=2 or more.",
    session=_FULL_TRACE,
    keras="A profile has them for a GPU or TPU, and not for a CPU.",
    jax=f"JAX records them for a GPU or TPU. On a CPU, its programs tell what they need. {_KEEP_PROGRAMS}",
)
EDGES = Advice(
    "nothing tells what feeds each op",
    "A Session's trace has the edges, and a profile needs the graph beside it, or XLA's programs in it.",
    session=_FULL_TRACE.replace("them", "the edges"),
    keras=f"{_LOG_KERAS_GRAPH} With jit_compile, the programs in the profile give them.",
    function=f"{_LOG_GRAPH} With jit_compile, the programs in the profile give them.",
    jax=_KEEP_PROGRAMS,
)
SHAPES = Advice(
    "most ops with a formula, by time, have no known shapes",
    "Log the graph in the same folder, or profile with host_tracer_level=3.",
    session=_FULL_TRACE,
    keras=_LOG_KERAS_GRAPH,
    function=f"{_LOG_GRAPH} Or profile with host_tracer_level=3.",
    jax=_KEEP_PROGRAMS,
)
PROGRAMS = Advice("the compiled ops have no programs, and so no source lines, FLOPs or edges", _KEEP_PROGRAMS)
PEAKS = Advice(
    "the device's peaks are not known",
    "Give them to `mfu_at` or `roofline_at` in SQL, or to `tfs.plot.roofline`, or label a dataset's runs with"
    " peak_flops_per_second and peak_bytes_per_second.",
)
COSTS = Advice(
    "there is no cost graph",
    "Only TensorFlow's Session writes one.",
    session="Session.run adds one with GraphOptions(build_cost_model=1).",
)
GRAPH = Advice(
    "there is no graph",
    "Log one with tf.summary.graph, or name a SavedModel as well.",
    session="Pass session.graph to tf.summary.FileWriter, or name a GraphDef as well.",
    keras=f"{_LOG_KERAS_GRAPH} Or write a SavedModel with model.export(), and name it as well.",
    jax="JAX writes no TensorFlow graph.",
)
SCALARS = Advice(
    "no scalar was logged",
    "Log one in the same folder, with tf.summary.scalar, or add_scalar of PyTorch or tensorboardX.",
    session="Pass the result of a tf.summary.scalar to the FileWriter's add_summary.",
    keras="keras.callbacks.TensorBoard logs the loss and the metrics.",
    function="Log one in the same folder, with tf.summary.scalar.",
)
CHECKPOINT = Advice(
    "there is no checkpoint",
    "Name one as well: tf.train.Checkpoint writes them.",
    session="Name one as well: tf.train.Saver writes them.",
    keras="Name one as well: keras.callbacks.ModelCheckpoint and model.save() write them.",
    jax="Name one as well: Orbax and safetensors write them.",
)

_MACROS = {
    "shared_memory_advice": MEMORY,
    "shared_shapes_advice": SHAPES,
    "shared_costs_advice": COSTS,
    "shared_programs_advice": PROGRAMS,
}
SQL = "".join(each.as_macro(name) for name, each in _MACROS.items())
