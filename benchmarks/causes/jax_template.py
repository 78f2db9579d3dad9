"""The step, the loop and the profiled run of a program in plain JAX or Flax NNX."""

from benchmarks.causes.draft import Draft, block, nest

BATCHES = "x, y = INPUTS[step % POOL], LABELS[step % POOL]"
GRADIENTS = "(loss, metric), grads = {library}.value_and_grad({loss}, has_aux=True)(model, x, y)"
UPDATE = "updates, optimizer = tx.update(grads, optimizer, model)\nmodel = optax.apply_updates(model, updates)"
OPTIMIZERS = ["adam(1e-4)", "adamw(3e-4)", "sgd(1e-3, momentum=0.9)", "rmsprop(1e-4)"]


def loss_function(draft: Draft) -> str:
    nnx = draft.framework == "nnx"
    return nest(
        f"def {draft.names['loss']}(model, x, y):",
        "hidden = model(x)" if nnx else f"hidden = {draft.names['forward']}(model, x)",
        "head, labels = model.head[...], y.ravel()" if nnx else "head, labels = model['head'], y.ravel()",
        draft.slots.get("logits", "logits = hidden @ head"),
        "loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()",
        draft.slots.get("metric", "metric = jnp.mean(logits.argmax(-1) == labels)"),
        "return loss, metric",
    )


def step_function(draft: Draft) -> str:
    nnx = draft.framework == "nnx"
    jit = "@nnx.jit" if nnx else "@functools.partial(jax.jit, donate_argnums=(0, 1))"
    function = nest(
        f"def {draft.names['step']}(model, optimizer, x, y{draft.slots.get('parameters', '')}):",
        GRADIENTS.format(library="nnx" if nnx else "jax", loss=draft.names["loss"]),
        draft.slots.get("in_step", ""),
        draft.slots.get("update", "optimizer.update(model, grads)" if nnx else UPDATE),
        "return " + draft.slots.get("results", "loss, metric" if nnx else "model, optimizer, loss, metric"),
    )
    return block(draft.slots.get("jit", jit), function)


def loop_function(draft: Draft) -> str:
    results = "loss, metric" if draft.framework == "nnx" else "model, optimizer, loss, metric"
    call = draft.slots.get("call", f"{results} = {draft.names['step']}(model, optimizer, x, y)")
    load = block(draft.slots.get("batch", BATCHES), *draft.before_step)
    step = block(call, "jax.block_until_ready(loss)" if draft.blocks else "")
    parts, layout = [load, step, block(*draft.after_step)], draft.rng.choice([(0, 3), (0, 3), (1, 2), (0, 2)])
    if draft.markers:  # Users put the marker around the whole body, or leave the loading or the logging outside.
        marker = "with jax.profiler.StepTraceAnnotation('train', step_num=step):"
        parts[slice(*layout)] = [nest(marker, *parts[slice(*layout)])]
    return nest(
        f"def {draft.names['loop']}(steps):",
        f"global model, optimizer{draft.slots.get('globals', '')}",
        draft.slots.get("start", ""),
        nest("for step in range(steps):", *parts),
        "jax.block_until_ready(loss)",
    )


def write(draft: Draft) -> tuple[list[str], str, str]:
    """Return the definitions, the statements that follow the model's creation, and the profiled run."""
    optimizer = "nnx.Optimizer(model, tx, wrt=nnx.Param)" if draft.framework == "nnx" else "tx.init(model)"
    setup = block(f"tx = optax.{draft.rng.choice(OPTIMIZERS)}", f"optimizer = {optimizer}")
    profiled = f"""
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = {int(draft.tracer)}
        with jax.profiler.trace('profile', profiler_options=options):
            began = perf_counter()
            {draft.names["loop"]}(STEPS)
            ended = perf_counter()
        stopwatch.report(began, ended, STEPS)
    """
    return [loss_function(draft), step_function(draft), loop_function(draft)], setup, profiled
