"""Plants slow input: a hand-written loader, Grain, tf.data, a PyDataset or a generator."""

from benchmarks.causes import host_work, models
from benchmarks.causes.draft import Cause, Draft, nest

SLOW_MAPS = [
    "tf.sort(tf.random.uniform([450_000]))",
    "tf.image.resize(tf.random.uniform([16, 96, 96, 3]), [384, 384], 'lanczos5', antialias=True)",
    "tf.strings.to_number(tf.strings.as_string(tf.random.uniform([250_000])))",
]


def loading(draft: Draft, key: str, *, overlaps: bool) -> tuple[str, Cause]:
    """Add the slow function. Return the name to call it by, and the cause."""
    outer, inner = host_work.define(draft, key, "loader", host_work.LOADING)
    draft.size(key, f"{outer}(INPUTS[0])", overlaps=overlaps)
    return outer, Cause(["loader"], [inner], key=key, host=True, overlaps=overlaps)


def numpy_loader(draft: Draft, key: str) -> Cause:
    function, cause = loading(draft, key, overlaps=not draft.blocks)
    draft.before_step.append(f"x = {function}(x)")
    cause.reasons.append("python")
    return cause


def read_from(draft: Draft, iterator: str) -> None:
    """Feed a hand-written loop from an iterator, which may be older than the profile."""
    draft.slots["batch"] = "x, y = next(batches)"
    if draft.rng.random() < 0.5:
        draft.slots["start"] = f"batches = {iterator}"
    else:
        draft.setup.append(f"batches = {iterator}")


def grain_loader(draft: Draft, key: str) -> Cause:
    function, cause = loading(draft, key, overlaps=True)
    options = f"grain.ReadOptions(num_threads=1, prefetch_buffer_size={draft.rng.choice([1, 2])})"
    draft.setup.append(f"dataset = grain.MapDataset.source(list(zip(INPUTS, LABELS))).repeat().map({function})")
    read_from(draft, f"iter(dataset.to_iter_dataset({options}))")
    return cause


def feed_tf_data(draft: Draft, function: str) -> None:
    prefetch = draft.rng.choice(["", ".prefetch(1)", ".prefetch(2)"])
    draft.setup.append(models.dataset("dataset", f".map({function}){prefetch}"))
    if draft.keras:
        draft.slots["data"] = models.FROM_DATASET
    else:
        read_from(draft, "dataset.as_numpy_iterator()")


def tf_data_python(draft: Draft, key: str) -> Cause:
    function, cause = loading(draft, key, overlaps=True)
    stage, bridge = draft.name("other"), draft.rng.choice(["py_function", "numpy_function"])
    body = f"return tf.ensure_shape(tf.{bridge}({function}, [x], x.dtype), x.shape), y"
    draft.definitions.append(nest(f"def {stage}(x, y):", body))
    feed_tf_data(draft, stage)
    cause.related, cause.words = [stage], ["Map", "PyFunc"]
    return cause


def tf_data_map(draft: Draft, key: str) -> Cause:
    stage = draft.name("loader")
    work = draft.either(draft.rng.choice(SLOW_MAPS), "tf.random.uniform([8])")
    body = f"sample = {work}", "return x, tf.where(tf.reduce_max(sample) < 9, y, 0)"
    draft.definitions.append(nest(f"def {stage}(x, y):", *body))
    feed_tf_data(draft, stage)
    return Cause(["loader"], related=[stage], words=["Map"], host=True)


def py_dataset(draft: Draft, key: str) -> Cause:
    name = draft.rng.choice(["Batches", "Shards", "Source"])
    if draft.rng.random() < 0.5:
        function, cause = loading(draft, key, overlaps=True)
        body = [f"return {function}(INPUTS[index % POOL]), LABELS[index % POOL]"]
    else:
        body = [host_work.busy(key, draft.rng.choice(host_work.LOADING))]
        body.append("return INPUTS[index % POOL], LABELS[index % POOL]")
        draft.size(key, f"{name}(1)[0]", overlaps=True)
        cause = Cause(["loader"], ["__getitem__"], key=key, host=True, overlaps=True)
    methods = [
        nest("def __init__(self, steps):", "super().__init__()", "self.steps = steps"),
        nest("def __len__(self):", "return self.steps"),
        nest("def __getitem__(self, index):", *body),
    ]
    draft.definitions.append(nest(f"class {name}(keras.utils.PyDataset):", "\n\n".join(methods)))
    draft.slots["data"] = f"{name}(steps)"
    return cause


def generator(draft: Draft, key: str) -> Cause:
    name, work = draft.name("loader"), host_work.busy(key, draft.rng.choice(host_work.LOADING))
    loop = nest("for index in itertools.count():", work, "yield INPUTS[index % POOL], LABELS[index % POOL]")
    draft.definitions.append(nest(f"def {name}():", loop))
    draft.size(key, f"next({name}())", overlaps=True)
    draft.slots["data"] = f"{name}(), steps_per_epoch=steps, shuffle=False"
    return Cause(["loader"], [name], key=key, host=True, overlaps=True)
