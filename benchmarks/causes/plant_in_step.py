"""Plants causes in the step itself: how it is compiled and launched, and what it computes."""

from benchmarks.causes import host_work
from benchmarks.causes.draft import Cause, Draft, block, nest
from benchmarks.causes.jax_template import UPDATE

# Each has a wasteful line and its fix. The line gives either the logits, or a `probe` of the activations.
SORTS = [
    ("probe = jnp.argsort(activity, axis=-1)[:, -1]", "probe = jnp.argmax(activity, axis=-1)"),
    ("probe = jnp.sort(activity[:, :256].ravel())[-1]", "probe = jnp.max(activity[:, :256])"),
]
MEDIANS = [
    ("probe = jnp.median(activity[:, :256])", "probe = jnp.mean(activity[:, :256])"),
    ("probe = jnp.percentile(activity[:, :256], 100)", "probe = jnp.max(activity[:, :256])"),
]
BROADCASTS = [("logits = (hidden[:, :, None] * head[None]).sum(1)", "logits = hidden @ head")]
DISTANCES = [
    (
        "probe = ((activity[:, None] - activity[None]) ** 2).sum(-1)",
        "probe = (activity**2).sum(-1)[:, None] + (activity**2).sum(-1) - 2 * activity @ activity.T",
    )
]
CALLBACKS = {
    "debug": "jax.debug.callback({}, loss)",
    "io": "loss = jax.experimental.io_callback({}, jax.ShapeDtypeStruct((), 'float32'), loss)",
    "pure": "loss = jax.pure_callback({}, jax.ShapeDtypeStruct((), 'float32'), loss)",
}


def whole_step(draft: Draft, reason: str, *related: str) -> Cause:
    return Cause([reason], related=[*draft.compiled, *related])


def shrink(draft: Draft, scale: str, steps: int) -> None:
    draft.model, draft.scale, draft.steps = "mlp", scale, steps


def no_jit(draft: Draft, key: str) -> Cause:
    shrink(draft, "deep", 10)
    if not draft.fixed:
        draft.slots["jit"] = ""
    return whole_step(draft, "eager")


def unjitted_update(draft: Draft, key: str) -> Cause:
    shrink(draft, "deep", 20)
    name = draft.rng.choice(["apply_gradients", "descend", "commit"])
    function = nest(f"def {name}(model, optimizer, grads):", UPDATE, "return model, optimizer")
    draft.definitions.append(block(draft.either("", "@jax.jit"), function))
    call = f"grads, loss, metric = {draft.names['step']}(model, optimizer, x, y)"
    draft.slots |= {"jit": "@jax.jit", "update": "", "results": "grads, loss, metric"}
    draft.slots["call"] = block(call, f"model, optimizer = {name}(model, optimizer, grads)")
    return Cause(["eager"], [name])


def run_eagerly(draft: Draft, key: str) -> Cause:
    shrink(draft, "deep", 10)
    draft.slots["compile"] = draft.either(", run_eagerly=True, jit_compile=False", "")
    return whole_step(draft, "eager")


def tiny_steps(draft: Draft, key: str) -> Cause:
    """The fix takes the same examples in a sixteenth of the steps."""
    shrink(draft, "tiny", draft.rng.choice([320, 480]))
    draft.sizes["BATCH"] = draft.rng.choice([2, 4, 8]) * (16 if draft.fixed else 1)
    draft.slots["start"] = draft.either("", "steps = max(steps // 16, 1)")
    return whole_step(draft, "dispatch")


def nnx_jit(draft: Draft, key: str) -> Cause:
    """The fix splits the model once, and passes plain arrays to `jax.jit`."""
    shrink(draft, "deep", 30)
    if draft.fixed:
        body = f"""
            pair = nnx.merge(graph, jax.tree.unflatten(tree, leaves))
            loss, metric = {draft.names["step"]}(*pair, x, y)
            return jax.tree.leaves(nnx.state(pair)), loss
        """
        draft.definitions.append(block("@jax.jit", nest("def pure_step(leaves, x, y):", body)))
        draft.setup.append("graph, state = nnx.split((model, optimizer))\nleaves, tree = jax.tree.flatten(state)")
        draft.slots |= {"globals": ", leaves", "call": "leaves, loss = pure_step(leaves, x, y)"}
    return whole_step(draft, "nnx")


def donation(draft: Draft, key: str) -> Cause:
    """The step changes a few rows of a large array, which is copied unless it is donated."""
    name = draft.rng.choice(["memory", "bank", "table"])
    change = draft.rng.choice(
        [f"{name}.at[y.ravel()].add(loss)", f"jax.lax.dynamic_update_slice({name}, jnp.full((8, 256), loss), (0, 0))"]
    )
    results = f"model, optimizer, {name}, loss, metric"
    draft.setup.append(f"{name} = jnp.zeros(({draft.rng.choice([96, 128])} * 1024, 256))")
    draft.slots |= {"parameters": f", {name}", "in_step": f"{name} = {change}", "results": results}
    draft.slots["jit"] = draft.either("@jax.jit", "@functools.partial(jax.jit, donate_argnums=(0, 1, 4))")
    draft.slots["call"] = f"{results} = {draft.names['step']}(model, optimizer, x, y, {name})"
    draft.slots["globals"] = f", {name}"
    return whole_step(draft, "donation")


def changing(draft: Draft, statement: str) -> None:
    """Run a statement with a `phase` that is new every few steps, and never comes again."""
    draft.model, draft.steps = "mlp", 14
    draft.setup.append("counter = itertools.count()")
    draft.before_step += [f"phase = next(counter) // {draft.rng.choice([5, 7])}", statement]


def new_shapes(draft: Draft, key: str) -> Cause:
    changing(draft, draft.either("x, y = x[: BATCH - phase], y[: BATCH - phase]", ""))
    return whole_step(draft, "compile")


def static_argument(draft: Draft, key: str) -> Cause:
    changing(draft, "decay = 0.99**phase")
    draft.slots |= {"parameters": ", decay", "in_step": "grads = optax.tree.scale(decay, grads)"}
    draft.slots["jit"] = draft.either("@functools.partial(jax.jit, static_argnums=4)", "@jax.jit")
    draft.slots["call"] = f"model, optimizer, loss, metric = {draft.names['step']}(model, optimizer, x, y, decay)"
    return whole_step(draft, "compile")


def jit_in_loop(draft: Draft, key: str) -> Cause:
    name, made = draft.name("logger"), "smooth = jax.jit(lambda a, b: jnp.log1p(a) * 0.9 + jnp.tanh(b))"
    draft.setup.append(draft.either("", made))
    draft.definitions.append(nest(f"def {name}(loss, metric):", draft.either(made, ""), "return smooth(loss, metric)"))
    draft.after_step.append(f"{name}(loss, metric)")
    draft.blocks = True
    return Cause(["compile"], related=[name, "<lambda>"])


def retracing(draft: Draft, key: str) -> Cause:
    """A hand-written loop passes a Python number to a tf.function."""
    draft.markers = False
    changing(draft, "decay = " + draft.either("0.99**phase", "tf.constant(0.99**phase)"))
    body = """
        with tf.GradientTape() as tape:
            loss = decay * cross_entropy(y, model(x))
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss
    """
    draft.definitions.append(block("@tf.function", nest(f"def {draft.names['step']}(x, y, decay):", body)))
    draft.setup.append("model.optimizer.build(model.trainable_weights)")
    call = f"{draft.names['step']}(INPUTS[step % POOL], LABELS[step % POOL], decay)"
    draft.slots |= {"data": "", "loop": nest("for step in range(steps):", *draft.before_step, call)}
    return whole_step(draft, "compile")


def host_callback(draft: Draft, key: str, *, kind: str) -> Cause:
    outer, inner = host_work.define(draft, key, "logger", host_work.LOGGING)
    draft.slots["in_step"] = block(draft.slots.get("in_step", ""), CALLBACKS[kind].format(outer))
    draft.size(key, f"{outer}(0)")
    return Cause(["host_callback"], [inner, draft.names["step"]], key=key)


def wasteful_line(draft: Draft, key: str, *, lines: list[tuple[str, str]]) -> Cause:
    if draft.model == "cnn" or lines is DISTANCES:  # Too few rows would leave the line too little to do.
        draft.model = "mlp"
    wasteful, fix = draft.rng.choice(lines)
    line = draft.either(wasteful, fix)
    if line.startswith("logits"):
        draft.slots["logits"], draft.sizes["CLASSES"] = line, 16
    else:
        draft.slots["metric"] = block("activity = jax.lax.stop_gradient(hidden)", line, "metric = probe")
    return Cause(["slow_op"], statement=wasteful)


def wasteful_layer(draft: Draft, key: str) -> Cause:
    draft.model = draft.rng.choice(["mlp", "embedding"])
    name, library = draft.rng.choice(["Rescale", "Recenter", "Mixer"]), "tf" if draft.framework == "keras_tf" else "jnp"
    wasteful = f"peak = {library}.sort(activity, axis=-1)[..., -1:]"
    line = draft.either(wasteful, "peak = keras.ops.max(activity, axis=-1, keepdims=True)")
    call = nest("def call(self, x):", "activity = keras.ops.stop_gradient(x)", line, "return x - peak")
    draft.definitions.append(nest(f"class {name}(keras.layers.Layer):", call))
    draft.slots["layer"] = f"x = {name}()(x)\n" * (5 if library == "tf" else 1)  # TensorFlow sorts much faster.
    return Cause(["slow_op"], statement=wasteful, words=[name.lower()] if library == "tf" else [])
