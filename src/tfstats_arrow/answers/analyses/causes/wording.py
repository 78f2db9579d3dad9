"""This module words the finding for each reason in `bottlenecks`. A verdict quotes a remedy's first sentence."""

from tfstats_arrow.views.advice import Advice


def _remedy(general: str, **by_framework: str) -> Advice:
    return Advice("", general, **by_framework)


CALLBACK = "Make the slow callback cheaper, or let it act less often."
OVERLAP = "Fetch results such as float(loss) less often, and the step can compute meanwhile."
SUSPECTS = "Look at the Python between the steps, such as loading and logging."
USE_A_PROFILE = "Record a profile, with tf.profiler.experimental."
IN_SEVERAL_FUNCTIONS = "Several functions keep {row.waiter} waiting for {row.cost}. The slowest is {row.place}."
IN_SEVERAL_LAYERS = "{row.place} and its copies take {row.cost}{mostly}. None of that is a product or a convolution."
IN_THE_LOOP = (
    "{row.place} keeps {row.waiter} waiting for {row.cost}, with the loop's own code.",
    _remedy(
        "Do less between the steps, or do it on another thread. NumPy's operators and freeing large arrays count as"
        " the loop's own code; move its parts into functions to see which is slow."
    ),
)
IN_THE_FRAMEWORK = (
    "The framework itself keeps {row.waiter} waiting{within} for {row.cost}, between a launch and its ops.",
    _remedy(
        "Look at the top host events for what it does then. Often it allocates large buffers, which donating them"
        " avoids, or handles very many arguments."
    ),
)

# The kind of finding, its text and its remedy. `loader`, `compile` and `collective` have analyses of their own.
CAUSES = {
    "python": (
        "host",
        "{row.place} keeps {row.waiter} waiting for {row.cost}{mostly}.",
        _remedy("Make it faster, call it less often, or run it on another thread while the step computes."),
    ),
    "callback": (
        "host",
        "A Keras callback{within} keeps {row.waiter} waiting for {row.cost}{mostly}.",
        _remedy("Make the callback cheaper, or let it act less often. Keras waits for it before the next batch."),
    ),
    "checkpoint": (
        "host",
        "Saving a checkpoint{within} stops the training for {row.cost}.",
        _remedy(
            "Save less often, or in the background. CheckpointOptions(enable_async=True) does that.",
            keras="Save less often, with a larger save_freq in ModelCheckpoint, or save only the weights.",
            jax="Save less often, or in the background. Orbax does that with AsyncCheckpointer, or with"
            " enable_async_checkpointing and no wait_until_finished after each save.",
        ),
    ),
    "evaluation": (
        "evaluation",
        "An evaluation{within} runs the model forward only, and stops the training for {row.cost}.",
        _remedy(
            "Evaluate less often, on fewer examples, or in larger and compiled batches.",
            keras="Evaluate less often, or on fewer batches. For fit, set validation_freq and validation_steps.",
        ),
    ),
    "gc": (
        "host",
        "Python's garbage collector{within} stops the training for {row.cost}.",
        _remedy(
            "Create fewer Python objects there, and do not call gc.collect() in the loop. gc.freeze() after the set-up"
            " keeps the collector from going through old objects."
        ),
    ),
    "sync": (
        "host",
        "Fetching a result's value{within} synchronises the host with {row.waiter}, which costs up to {row.cost}."
        " The host's work could otherwise overlap the device's.",
        _remedy(
            "Fetch values less often, or a step later. Calls such as .numpy() and float() wait for the device.",
            jax="Fetch values less often, or a step later. float(loss), .item(), np.asarray and jax.device_get all"
            " wait for the device.",
        ),
    ),
    "eager": (
        "host",
        "Running op by op{within} takes {row.cost}.",
        _remedy(
            "Wrap that code in tf.function.",
            keras="Compile the model without run_eagerly, or compile a step of your own as a whole.",
            jax="Wrap that code in jax.jit, best as part of the whole step.",
        ),
    ),
    "device_put": (
        "transfers",
        "Copying arrays to the device{within} takes {row.cost}.",
        _remedy(
            "Copy the data once, or ahead of the step on another thread. Make it contiguous, and of its final type."
        ),
    ),
    "nnx": (
        "host",
        "nnx.jit walks through the model's Python objects at each call{within}, which takes {row.cost}.",
        _remedy("Call nnx.split once before the loop, and compile the step with jax.jit, with nnx.merge inside it."),
    ),
    "dispatch": (
        "host",
        "The framework's overhead{within} takes {row.cost}: the work that it hands out is too small.",
        _remedy(
            "Use a larger batch, or run several steps in one call.",
            keras="Use a larger batch, or compile the model with steps_per_execution=32.",
            function="Use a larger batch, or loop over several steps inside the tf.function.",
            jax="Use a larger batch, or run several steps in one call with jax.lax.scan.",
        ),
    ),
    "donation": (
        "hot_node",
        "{row.function} copies an argument before it updates it, which takes {row.cost}.",
        _remedy(
            "Donate that argument, with donate_argnums in jax.jit, so that it is updated in place. An update such as"
            " x.at[i].set(y) outside jax.jit always copies, so move it into a compiled function first."
        ),
    ),
    "host_callback": (
        "hot_node",
        "A call back to Python from inside the program{within} takes {row.cost}.",
        _remedy(
            "Write it with TensorFlow's ops in place of tf.py_function, or move it out of the step.",
            jax="Write it with jax.numpy, or return the values from the step and use them outside it. Each"
            " pure_callback, io_callback and debug.print stops the program.",
        ),
    ),
    "op": (
        "hot_node",
        "{row.place} takes {row.cost}{mostly}. None of that is a product or a convolution.",
        _remedy(
            "Look for a cheaper way to compute it. Often argmax or top_k can replace a sort, a matrix product a"
            " broadcast and a sum, and indexing a one-hot array. An optimizer's update counts less with a larger batch."
        ),
    ),
    "launch": (
        "launch",
        "{row.waiter} waits for the host to launch ops for {row.cost}. The longest launch is{within}.",
        _remedy(
            "Launch fewer and larger ops, with a larger batch or with jit_compile=True.",
            jax="Launch fewer and larger ops, with a larger batch.",
        ),
    ),
    "transfer": (
        "transfers",
        "{row.waiter} waits for transfers that overlap no computation for {row.cost}. The longest is{within}.",
        _remedy("Keep the data on the device, or start each copy earlier, so that it overlaps computation."),
    ),
    "idle": (
        "idle",
        "The devices take turns: {row.waiter} waits while another one works for {row.cost}.",
        _remedy("Split the batch, so that each device has a part to work on, or give each a copy of the model."),
    ),
}
