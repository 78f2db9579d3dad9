"""The table of causes, and which of them a seed gets."""

import random
from collections.abc import Callable
from functools import partial

from benchmarks.causes import plant_between as between
from benchmarks.causes import plant_in_step as in_step
from benchmarks.causes import plant_loaders as loaders
from benchmarks.causes.draft import Cause, Draft

Plant = Callable[[Draft, str], Cause]
LOOPS, KERAS = ("jax", "jax", "nnx"), ("keras_tf", "keras_jax")

CAUSES: dict[str, tuple[Plant, tuple[str, ...]]] = {
    "numpy_loader": (loaders.numpy_loader, LOOPS),
    "grain": (loaders.grain_loader, LOOPS),
    "tf_data_for_jax": (loaders.tf_data_python, LOOPS),
    "tf_data_python": (loaders.tf_data_python, KERAS),
    "tf_data_map": (loaders.tf_data_map, (*KERAS, "jax")),
    "py_dataset": (loaders.py_dataset, KERAS),
    "generator": (loaders.generator, KERAS),
    "logger": (between.logger, LOOPS),
    "stall": (between.stall, LOOPS),
    "keras_callback": (between.keras_callback, KERAS),
    "orbax": (between.orbax, LOOPS),
    "plain_save": (between.plain_save, LOOPS),
    "model_checkpoint": (between.model_checkpoint, KERAS),
    "evaluation": (between.evaluation, LOOPS),
    "validation": (between.validation, KERAS),
    "sync": (between.sync, ("jax",)),
    "gc": (between.garbage, LOOPS),
    "no_jit": (in_step.no_jit, LOOPS),
    "unjitted_update": (in_step.unjitted_update, ("jax",)),
    "run_eagerly": (in_step.run_eagerly, KERAS),
    "tiny_steps": (in_step.tiny_steps, ("jax",)),
    "tiny_keras_steps": (in_step.tiny_steps, KERAS),
    "nnx_jit": (in_step.nnx_jit, ("nnx",)),
    "donation": (in_step.donation, ("jax",)),
    "new_shapes": (in_step.new_shapes, LOOPS),
    "static_argument": (in_step.static_argument, ("jax",)),
    "jit_in_loop": (in_step.jit_in_loop, LOOPS),
    "retracing": (in_step.retracing, ("keras_tf",)),
    "pure_callback": (partial(in_step.host_callback, kind="pure"), LOOPS),
    "debug_callback": (partial(in_step.host_callback, kind="debug"), LOOPS),
    "io_callback": (partial(in_step.host_callback, kind="io"), LOOPS),
    "sort": (partial(in_step.wasteful_line, lines=in_step.SORTS), LOOPS),
    "median": (partial(in_step.wasteful_line, lines=in_step.MEDIANS), LOOPS),
    "broadcast": (partial(in_step.wasteful_line, lines=in_step.BROADCASTS), LOOPS),
    "distances": (partial(in_step.wasteful_line, lines=in_step.DISTANCES), LOOPS),
    "wasteful_layer": (in_step.wasteful_layer, KERAS),
}

# The costs of a pair must add up, so neither runs beside the steps. Only the first may be compared with a fix.
FIRST_OF_PAIR = "sort broadcast donation evaluation orbax plain_save pure_callback stall model_checkpoint validation"
SECOND_OF_PAIR = ("numpy_loader", "logger", "stall", "keras_callback")

# A healthy program has one of these loaders and loggers, each sized to a fiftieth of the wall clock.
CHEAP_FOR_LOOPS = (None, loaders.numpy_loader, loaders.numpy_loader, loaders.grain_loader), (between.cheap_logger,)
CHEAP_FOR_KERAS = (None, None, loaders.py_dataset, loaders.tf_data_python), (None, between.keras_callback)

DECK = [*CAUSES, *["healthy"] * 15, *["pair"] * 9]


def deal(seed: int, rng: random.Random) -> tuple[str, list[str]]:
    """Return a seed's framework and causes. Each round of 60 seeds has every cause, 15 healthy runs and 9 pairs."""
    deck, (turn, position) = DECK.copy(), divmod(seed, len(DECK))
    random.Random(f"deck {turn}").shuffle(deck)
    card = deck[position]
    if card == "healthy":
        return rng.choice([*LOOPS, *KERAS]), []
    first = rng.choice(FIRST_OF_PAIR.split()) if card == "pair" else card
    framework = rng.choice(CAUSES[first][1])
    if card != "pair":
        return framework, [first]
    return framework, [
        first,
        rng.choice([name for name in SECOND_OF_PAIR if name != first and framework in CAUSES[name][1]]),
    ]
