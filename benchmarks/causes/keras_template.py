"""The call of `fit` and the profiled run of a Keras program, on either back end."""

from benchmarks.causes import models
from benchmarks.causes.draft import Draft, block, nest

ARRAYS = """
    EXAMPLES = np.resize(INPUTS, (STEPS * BATCH, *INPUTS.shape[2:]))
    TARGETS = np.resize(LABELS, (STEPS * BATCH, *LABELS.shape[2:]))
"""
FROM_ARRAYS = "EXAMPLES[: steps * BATCH], TARGETS[: steps * BATCH], batch_size=BATCH"


def profiled_run(draft: Draft) -> str:
    """Only the TensorBoard callback marks steps, so a program without markers has the profiler around `fit`."""
    loop = draft.names["loop"]
    if draft.markers:
        first = draft.rng.choice([2, 3, 4])
        return f"""
            board = keras.callbacks.TensorBoard('profile', profile_batch=({first}, STEPS - 1), write_graph=False)
            times = []
            timer = keras.callbacks.LambdaCallback(
                on_train_batch_begin=lambda batch, logs: times.append(perf_counter())
            )
            {loop}(STEPS, [board, timer])
            stopwatch.report(times[{first - 1}], times[STEPS - 2], STEPS - {first + 1})
        """
    if draft.framework == "keras_tf":
        options = f"options = tf.profiler.experimental.ProfilerOptions(python_tracer_level={int(draft.tracer)})"
        profiler = "with tf.profiler.experimental.Profile('profile', options):"
    else:
        options = f"options = jax.profiler.ProfileOptions()\noptions.python_tracer_level = {int(draft.tracer)}"
        profiler = "with jax.profiler.trace('profile', profiler_options=options):"
    run = nest(profiler, "began = perf_counter()", f"{loop}(STEPS)", "ended = perf_counter()")
    return block(options, run, "stopwatch.report(began, ended, STEPS)")


def write(draft: Draft) -> tuple[list[str], str, str]:
    """Return the definitions, the statements that follow the model's creation, and the profiled run."""
    optimizer = draft.rng.choice(["adam", "adamw", "sgd", "rmsprop"])
    if draft.framework == "keras_tf" and not draft.markers and "data" not in draft.slots:
        draft.setup.append(models.dataset("dataset"))  # Keras would feed arrays through an autotuned pipeline.
        draft.slots["data"] = models.FROM_DATASET
    setup = block(
        "cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)",
        f"model.compile('{optimizer}', cross_entropy{draft.slots.get('compile', '')})",
        "" if "data" in draft.slots else ARRAYS,
    )
    arguments = draft.slots.get("data", FROM_ARRAYS) + draft.slots.get("fit", "")
    fit = block(
        f"callbacks = [{', '.join([*draft.callbacks, '*extra'])}]",
        f"model.fit({arguments}, callbacks=callbacks, verbose=0)",
    )
    body = draft.slots.get("start", ""), draft.slots.get("loop", fit)
    return [nest(f"def {draft.names['loop']}(steps, extra=()):", *body)], setup, profiled_run(draft)
