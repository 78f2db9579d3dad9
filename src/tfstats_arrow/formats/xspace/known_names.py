"""The names by which libraries show in a profile. A new library, or a new version of one, needs only new rows here.

Python's tracer names a call `$file.py:12 function`, without the file's folder. So a library's code can be told from the
user's only by such names. It is enough to know where a library is entered, since all that runs below is its own too,
until it calls back.
"""

import re
from typing import NamedTuple

# The reader finds steps and launches by these.
# A function that was compiled ahead of time is called as `PjitFunction(jit(f))`.
JIT_CALL = re.compile(r"PjitFunction\((?:jit\((?P<compiled>.*)\)|(?P<function>.*))\)")
EAGER_CALL = re.compile(r"EagerLocalExecute: (?P<function>.+)")
GRAPH_CALL = "EagerLocalExecute: __inference_"  # the rest of the name differs for each graph of a tf.function
SESSION_CALL = "SessionRun"
TF_FUNCTION_STAT = "tf_function_call"  # the event that has it is named after the function
EXECUTES_PROGRAM = "Executable::Execute"  # part of the name of an event inside a call that JAX does not merely trace
BACKWARD_OP = re.compile(r"transpose\(|(^|/)(gradient_tape|gradients(_\d+)?)/")
KERAS_BATCH = re.compile(r"(?P<tag>Profiled batch) (?P<number>\d{1,18})", re.ASCII)
RUNS_GPU_PROGRAM = r"(\[\d+\] )?GpuExecutable::ExecuteThunks"  # newer releases put the device's number first
OPTIMISES_GPU_PROGRAM = "HLO Transforms:"  # the program's name follows
# The events that trace or compile a function, by phase. Each pattern matches the whole name.
COMPILER_EVENTS = {
    "trace": r"tf\.function-graph_building|trace_to_jaxpr_dynamic",
    "lower": "lower_sharding_computation|lower_parallel_callable",
    "compile": (
        "backend_compile(_and_load)?|PJRT_Client_Compile|[CG]puCompiler::RunBackend"
        f"|{OPTIMISES_GPU_PROGRAM}.*|(GpuCompiler::)?CompileToBackendResult"
    ),
}
# Searched for in an op's type, a kernel's name or a custom call's target, whatever their case.
PRODUCT_KERNELS = "gemm|convolution|conv[123]d|cutlass|^Cijk_|fmha|flash|attention|mosaic|triton|tpu_custom_call"
PYTHON_CALLBACKS = "python.*callback|^(Eager)?PyFunc"
READS_VARIABLE = "EagerLocalExecute: ReadVariableOp"
NNX_JIT_ARGUMENT = ".states["  # is in the names that nnx.jit gives to the arrays of a model
KERAS_FILES = r"[/\\]keras[/\\]src[/\\]"
# JAX records no frames of Keras if that lies in Python's own folder, as under conda. This scope still tells.
KERAS_LOSS_SCOPE = "(compile_loss)"


class Row(NamedTuple):
    role: str
    library: str
    pattern: str  # matches the whole name, in Python's syntax and in DuckDB's


def _calls(files: str, functions: str = ".*") -> str:
    """Return the pattern for the calls of some functions in some Python files. Both are lists of patterns."""
    return rf"\$({'|'.join(files.split())})\.py:\d+ ({'|'.join(functions.split())})"


_STANDARD = (
    r"_[a-z]\w* __init__ abc base64 bisect codecs contextlib copy copyreg csv dataclasses datetime enum"
    " fnmatch fractions functools genericpath glob gzip heapq inspect os pathlib pickle posixpath pprint"
    " queues? random shutil socket ssl subprocess tarfile tempfile textwrap threading timeit typing uuid warnings"
    " weakref zipfile base_events connection pool selectors thread"
)
_TENSORFLOW_OPS = (
    r"gen_\w+_ops (array|clip|dataset|image|io|iterator|linalg|math|nn|random|resource_variable|script|summary)_ops\w*"
)

# Where rows of several roles match a name, the first decides.
ROWS = (
    Row("profiler_start", "any", _calls("profiler profiler_v2", "start start_trace")),
    Row("profiler_stop", "any", _calls("profiler profiler_v2", "stop stop_trace")),
    # JAX has Python call this before each collection, and again after it.
    Row("gc_edge", "JAX", _calls("__init__", "_xla_gc_callback")),
    Row("gc", "Python", r"\$gc collect"),
    Row("checkpoint", "Orbax", _calls(r"\w*checkpointer checkpoint_manager saving", "save.* wait_until_finished")),
    Row("checkpoint", "Flax", _calls("checkpoints serialization", "save_checkpoint.* to_bytes msgpack_serialize")),
    Row("checkpoint", "Keras", _calls("model_checkpoint orbax_checkpoint backup_and_restore", "_save.*")),
    Row("checkpoint", "Keras", _calls("saving_api saving_lib", "save_model save_weights.*")),
    Row("checkpoint", "TensorFlow", _calls("checkpoint_management functional_saver", "save")),
    Row("checkpoint", "TensorFlow", "EagerLocalExecute: (SaveV2|MergeV2Checkpoints)"),
    Row("checkpoint", "NumPy", _calls("npyio _npyio_impl", "save savez.*")),
    Row("checkpoint", "Python", r"\$_pickle dump"),
    Row("evaluation", "Keras", _calls("trainer training", "evaluate predict test_on_batch predict_on_batch")),
    Row("loader", "tf.data", r"IteratorGetNext\w*Op::DoCompute"),
    Row("loader", "tf.data", _calls("iterator_ops dataset_ops", "__next__ next get_next.*")),
    Row("loader", "Grain", r"\w*(Dataset|Loader)Iterator\.__next__"),
    Row("loader", "Grain", _calls("stats prefetch process_prefetch data_loader", "wrapper wrapped_get_item __next__")),
    Row("loader", "Keras", _calls(r"\w*data(set|_loader)?_adapter epoch_iterator")),
    Row("loader", "Keras", _calls("trainer", "_distributed_iterator _one_batch_ahead_iterator _prefetch_.*")),
    Row("loader", "PyTorch", _calls("dataloader", "__next__")),
    Row("loader", "Python", _calls("queues?", "get")),
    Row("nnx", "Flax", _calls("compilation", "__call__ jit_wrapper")),
    Row("callback", "Keras", _calls("callback_list", "_?on_.*")),
    Row("device_put", "JAX", "DevicePut.*|shard_args|PjitFunction\\(stage\\)"),
    Row("device_put", "JAX", _calls("api array_constructors", "device_put.* (as)?array")),
    Row("sync", "JAX", r"np\.asarray\(jax\.Array\)"),
    # NumPy can read an array on a CPU without JAX's help. Only a wait inside the call shows that the array is JAX's.
    Row("conversion", "NumPy", r"\$numpy (as)?array"),
    Row("await", "XLA", r".*Buffer::Await"),
    Row("sync", "JAX", _calls("array", "_value __(float|int|bool|array|format|str|repr)__ item tolist")),
    Row("sync", "JAX", _calls("api array_methods", "device_get _item")),
    Row("sync", "TensorFlow", _calls("ops", "numpy _numpy __(float|int|bool|array)__")),
    Row("function_launch", "JAX", r"PjitFunction\(.*\)"),
    Row("function_launch", "TensorFlow", f"{GRAPH_CALL}.*|{SESSION_CALL}"),
    # A compiled loop runs these ops singly too: it fetches batches, reads variables and writes summaries.
    Row(
        "dispatch",
        "TensorFlow",
        "EagerLocalExecute: (.*(Iterator|Optional|Dataset|Var|Summary).*|Identity|_EagerConst)",
    ),
    Row("op_launch", "TensorFlow", "EagerLocalExecute: .*"),
    Row("dispatch", "JAX", rf".*[bB]lock_?[uU]ntil_?[rR]eady.*|\$api\.py:\d+ try_to_block|.*{EXECUTES_PROGRAM}.*"),
    Row("dispatch", "TensorFlow", "TFE_.*|Eager(Kernel)?Execute.*|FunctionRun|convert_to_tensor"),
    Row("dispatch", "TensorFlow", _calls("polymorphic_function def_function", "__call__")),
    Row("execution", "XLA", r"ThunkExecutor::Execute \(wait for completion\)"),
    Row("wait", "tf.data", _calls("gen_dataset_ops", "iterator_get_next.*")),
    Row("wait", "Python", _calls("threading", "wait join _wait_for_tstate_lock")),
    Row("wait", "Python", _calls("_base selectors connection", "result select wait recv")),
    # These call the user's code.
    Row("caller", "Python", _calls("threading thread pool", "run worker mapstar")),
    Row("caller", "JAX", _calls("callback debugging", "__call__ _?callback.* _flat_callback .*_callback_impl")),
    Row("caller", "tf.data", _calls("script_ops api from_generator_op", "__call__ wrapper generator_py_func")),
    Row("caller", "Grain", _calls("(random_|flat)?map filter source", "__getitem__ _getitems __next__ _map_element")),
    Row("caller", "PyTorch", _calls("fetch", "fetch <listcomp>")),
    Row("caller", "tqdm", _calls("std", "__iter__")),
    # These are the other places at which the user's code enters a library.
    Row("library", "Python", _calls(_STANDARD)),
    Row("library", "Python", r"\$<(frozen .*|string)>:.*"),
    Row(
        "library",
        "JAX",
        _calls(
            r"array(_\w+)? basearray einsum indexing lax lax_numpy linalg loops conditionals mesh pjit pxla"
            r" profiler reductions scatter shard_map sharding_impls slicing stages tensor_contractions traceback_util"
            r" tree tree_util ufuncs ufunc_api dispatch xla_bridge flatten_util multihost_utils custom_derivatives"
            r" callback debugging prng dtypes convolution source_info_util"
        ),
    ),
    Row("library", "JAX", _calls("api core", r"_\w+ bind device_put\w* jit \w*grad\w* vmap\w* vjp jvp")),
    Row("library", "JAX", _calls("functions util", r"_\w+ wrapper one_hot \w*softmax \w+lu sigmoid")),
    Row("library", "Optax", _calls("update transform base", "apply_updates update update_fn")),
    Row("library", "Flax", _calls("graph graphlib statelib variablelib pytreelib rnglib train_state frozen_dict")),
    Row("library", "Flax", _calls("autodiff iteration jax_utils lift scope")),
    Row("library", "Orbax", _calls(r"\w*checkpointer \w*checkpoint_(manager|handler|args) gpath abstract_path future")),
    Row("library", "Grain", _calls("mix repeat slice zip", "__getitem__ _getitems")),
    Row("library", "Grain", _calls("batch prefetch (random_|flat)?map shuffle stats source", r"_\w+ <\w+> record_\w+")),
    Row("library", "Keras", _calls("traceback_utils callback_list tensorboard progbar(_logger)? python_utils")),
    Row(
        "library",
        "Keras",
        _calls("model_checkpoint lambda_callback history array_slicing tree_api optree_impl module_utils"),
    ),
    Row("library", "Keras", _calls("layer", "__setattr__ __call__")),
    Row("library", "Keras", _calls("trainer", "<lambda> __next__ __iter__ function iterator_step jax_state_sync")),
    Row(
        "library",
        "Keras",
        _calls("trainer", "reset_metrics _get_.* _data_to_.* _purge_.* _enumerate_.* catch_stop_iteration"),
    ),
    Row(
        "library", "TensorFlow", _calls(f"{_TENSORFLOW_OPS} override_binary_operator polymorphic_function profiler_v2")
    ),
    Row("library", "TensorFlow", _calls("ops trace", r"_\w+ convert_to_tensor tree_map")),
    Row("library", "TensorFlow", _calls("backprop tensor tensor_shape constant_op variables context nest")),
    Row(
        "library",
        "NumPy",
        _calls(
            "fromnumeric numeric multiarray shape_base function_base einsumfunc arrayprint arraypad npyio twodim_base"
            " stride_tricks arraysetops nanfunctions histograms getlimits"
        ),
    ),
    Row("library", "Pillow", _calls(r"Image\w* \w+ImagePlugin")),
    Row("library", "pandas", _calls("frame generic series readers")),
    Row("library", "Matplotlib", _calls("pyplot figure")),
    Row("library", "tqdm", _calls("std")),
    Row("library", "TensorBoard", _calls("writer event_file_writer summary_v2")),
    Row("library", "Weights & Biases", _calls("wandb_run")),
    # Both libraries and users give files these names, so one call in such a file tells nothing of the others.
    Row(
        "common",
        "any",
        _calls(
            "utils? helpers common base config types options models? module layers? functions linear attention"
            " trainer training optimizers? metrics? loss(es)? transforms? dataset data_loader checkpoints? summary"
            " callbacks saving serialization backend main image api core ops batch prefetch stats source encoder"
            " decoder process"
        ),
    ),
)


def pattern_of(role: str, library: str | None = None) -> str:
    """Return a pattern that matches the whole of any name with this role, in one library or in all."""
    return "|".join(f"(?:{row.pattern})" for row in ROWS if row.role == role and library in (None, row.library))
