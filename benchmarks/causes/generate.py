"""Writes the program of a seed."""

import ast
import random
import re
from dataclasses import dataclass

from benchmarks.causes import jax_template, keras_template, models
from benchmarks.causes.causes import CAUSES, CHEAP_FOR_KERAS, CHEAP_FOR_LOOPS, deal
from benchmarks.causes.draft import Cause, Draft, block, nest

MODULES = (
    "functools gc gzip hashlib itertools json os pickle select threading time zlib grain jax keras optax stopwatch"
)
IMPORTS = {rf"{module}\.": f"import {module}" for module in MODULES.split()} | {
    r"jax\.experimental\.": "import jax.experimental",
    r"jnp\.": "import jax.numpy as jnp",
    r"np\.": "import numpy as np",
    r"ocp\.": "import orbax.checkpoint as ocp",
    r"tf\.": "import tensorflow as tf",
    r"nnx\.": "from flax import nnx",
    r"perf_counter\(": "from time import perf_counter",
    r"(amounts|starts|stops)\b": "from stopwatch import amounts, starts, stops",
}
SETTINGS = [
    "PROJECT = 'baseline'",
    "NOTES = ''",
    "TAGS = ['cpu']",
    "OWNER = 'research'",
    "VERSION = 3",
    "DEBUG = False",
]


@dataclass
class Program:
    """The files of a program, of which the first is the script, and all that is known before it runs."""

    files: dict[str, str]
    traits: dict[str, object]
    loop: str
    causes: list[Cause]
    cheap: list[Cause]


def source(rng: random.Random, *parts: str, own_import: str = "") -> str:
    """Put the imports that the parts need above them, and a few settings that shift the lines."""
    code = "\n\n\n".join(part for part in parts if part)
    imports = [line for pattern, line in IMPORTS.items() if re.search(rf"(?<![\w.]){pattern}", code)]
    return f"{block(*imports, own_import)}\n\n{block(*rng.sample(SETTINGS, rng.randint(1, 6)))}\n\n\n{code}\n"


def plant(draft: Draft, names: list[str], least: float, most: float) -> tuple[list[Cause], list[Cause]]:
    """Return the planted causes, and the cheap work that a healthy program has in their place.

    A single cause is sized to take from `least` to `most` of the wall clock.
    """
    rng, causes = draft.rng, []
    if not names:
        draft.share, draft.steps = 0.02, draft.steps + 10
        plants = [rng.choice(choices) for choices in (CHEAP_FOR_KERAS if draft.keras else CHEAP_FOR_LOOPS)]
        return [], [each(draft, key) for each, key in zip(plants, "ab", strict=True) if each]
    shares = [rng.uniform(least, most)]
    if len(names) == 2:
        total, part = rng.uniform(0.75, 0.82), rng.uniform(0.35, 0.65)
        shares, draft.blocks = [total * part, total * (1 - part)], True
    draft.rest = 1 - sum(shares)
    for name, share, key in zip(names, shares, "ab", strict=False):
        draft.share = share
        if causes and not causes[0].key:  # The steps hold the first cause, and take the rest of the wall clock.
            draft.rest = 1 - share
        causes.append(CAUSES[name][0](draft, key))
        causes[-1].name = name
    return causes, []


def write(seed: int, *, fixed: bool, paired: bool = False, moved_lines: int = 0) -> Program:
    """Return a seed's program. A `paired` one is compared with another run, so it is profiled even if it is `fixed`."""
    rng = random.Random(f"program {seed}")
    framework, names = deal(seed, rng)
    markers, tracer, blocks = rng.random() < 0.5, rng.random() < 0.7, rng.random() < 0.5
    draft = Draft(rng, framework, fixed, markers, tracer, blocks, steps=rng.randint(14, 18))
    draft.model = rng.choice(list(models.MODELS[framework]))
    draft.names = {role: draft.name(role) for role in ("script", "module", "class")}
    draft.taken.clear()
    draft.names |= {role: draft.name(role) for role in ("loop", "step", "loss", "forward")}
    causes, cheap = plant(draft, names, *((0.2, 0.6) if paired else (0.4, 0.8)))
    constants, data = block(models.constants(draft), f"STEPS = {draft.steps}"), models.data(draft)
    network, make_model = models.network(draft)
    definitions, setup, profiled = (keras_template if draft.keras else jax_template).write(draft)
    definitions += [network, *draft.definitions]
    files, own_import = {}, ""
    if draft.helpers and rng.random() < 0.5:
        files[f"{draft.names['module']}.py"] = source(rng, *draft.helpers)
        functions = [ast.parse(helper).body[0].name for helper in draft.helpers]
        own_import = f"from {draft.names['module']} import {', '.join(functions)}"
    else:
        definitions += draft.helpers
    rng.shuffle(definitions)
    compare = not paired and any(not cause.key for cause in causes)
    rehearse = draft.slots.get("rehearse", ""), f"stopwatch.rehearse({draft.names['loop']}, STEPS, compare={compare})"
    sizing = [] if fixed and causes else draft.sizing  # A timed cause is off until it is sized.
    main = nest("if __name__ == '__main__':", *rehearse, *sizing, "stopwatch.reset()", profiled)
    setup = block(data, make_model, setup, *draft.setup)
    script = source(rng, constants, *definitions, setup, main * (paired or not fixed), own_import=own_import)
    traits = {"framework": framework, "model": draft.model, "markers": draft.markers}
    traits["blocks"] = None if draft.keras else draft.blocks
    files = {name: "\n" * moved_lines + text for name, text in {f"{draft.names['script']}.py": script, **files}.items()}
    return Program(files, traits, draft.names["loop"], causes, cheap)


def generate(seed: int) -> Program:
    """Return a seed's program. If a cause is to be compared with its fix, the twin that has the fix is fixed.py."""
    program = write(seed, fixed=False)
    if any(not cause.key for cause in program.causes):
        program.files["fixed.py"] = next(iter(write(seed, fixed=True).files.values()))
    return program
