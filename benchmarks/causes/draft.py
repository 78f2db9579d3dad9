"""A program while it is being written, and what is known of a cause that was planted in it."""

import random
import textwrap
from dataclasses import dataclass, field

NEUTRAL = "process handle prepare apply_all refresh advance tick finish stage gather_up convert poll visit work"
NAMES = {
    "script": "train main run_experiment finetune pretrain job sweep_member baseline exp7 fit_model",
    "module": "utils data helpers pipeline common support extras lib_io",
    "loop": "train main run fit_model run_epoch training_loop go experiment",
    "step": "train_step update step_fn learn one_step sgd_step iterate do_batch",
    "loss": "loss_fn objective compute_loss criterion cost score_batch",
    "forward": "forward apply_model encode network backbone features",
    "class": "Net Encoder Tower Backbone Trunk Classifier",
    "loader": "load_batch augment decode read_records fetch preprocess",
    "logger": "log_metrics upload report write_summary notify publish",
    "saver": "save_checkpoint snapshot persist dump_state",
    "evaluator": "evaluate validate check_progress held_out",
    "other": "",
}


@dataclass
class Cause:
    """What a finding has to say of a planted cause. `rules.py` gives the fields their meaning."""

    reasons: list[str]
    functions: list[str] = field(default_factory=list)  # The first is the place, and the rest are as good.
    related: list[str] = field(default_factory=list)  # These may be named where the profile shows no place.
    words: list[str] = field(default_factory=list)  # The names of a stage or a layer.
    statement: str = ""  # The wasteful line.
    key: str = ""  # The stopwatch's name for a timed cause. Any other is compared with its fix.
    host: bool = False
    overlaps: bool = False  # The cause runs beside the steps, so that it costs less than it takes.
    name: str = ""


@dataclass
class Draft:
    """Planting a cause adds to these lists, or replaces a slot of the framework's template."""

    rng: random.Random
    framework: str
    fixed: bool  # The twin is written from the same random numbers, with the fix in place of a compared cause.
    markers: bool
    tracer: bool
    blocks: bool
    steps: int
    model: str = ""
    scale: str = "full"
    share: float = 0.0  # The part of the wall clock that the next cause should take.
    rest: float = 1.0  # The part that is left to the steps.
    sizes: dict[str, int] = field(default_factory=dict)  # These replace the sizes that the model would draw.
    taken: set[str] = field(default_factory=set)
    names: dict[str, str] = field(default_factory=dict)
    slots: dict[str, str] = field(default_factory=dict)
    definitions: list[str] = field(default_factory=list)
    helpers: list[str] = field(default_factory=list)  # These definitions may move to a second module.
    setup: list[str] = field(default_factory=list)
    before_step: list[str] = field(default_factory=list)
    after_step: list[str] = field(default_factory=list)
    callbacks: list[str] = field(default_factory=list)
    sizing: list[str] = field(default_factory=list)

    @property
    def keras(self) -> bool:
        return self.framework.startswith("keras")

    @property
    def compiled(self) -> list[str]:
        """Return the names of the user's functions that make up a step."""
        return [self.names[role] for role in ("step", "loss", "forward")] + ["__call__", "call"]

    def name(self, role: str) -> str:
        """Pick an unused name. Half of the names of planted functions say nothing of what they do."""
        neutral = role == "other" or (role in ("loader", "logger", "saver", "evaluator") and self.rng.random() < 0.5)
        words = (NEUTRAL if neutral else NAMES[role]).split()
        name = self.rng.choice([word for word in words if word not in self.taken])
        self.taken.add(name)
        return name

    def either(self, planted: str, fixed: str) -> str:
        return fixed if self.fixed else planted

    def size(self, key: str, probe: str, every: int = 1, *, overlaps: bool = False) -> None:
        """Have the program size a cause that comes every few steps. Work that the steps hide must be longer."""
        steps = every * (self.share / self.rest + (overlaps and self.share > 0.1))
        self.sizing.append(f'stopwatch.size("{key}", lambda: {probe}, steps={steps:.2f})')


def block(*parts: str, depth: int = 0) -> str:
    """Join the pieces of code that are not empty, and indent them."""
    code = "\n".join(textwrap.dedent(part).strip("\n").rstrip() for part in parts if part)
    return textwrap.indent(code, "    " * depth)


def nest(header: str, *body: str) -> str:
    """Write a compound statement, such as a function or a loop."""
    return f"{header}\n{block(*body, depth=1)}"


def clocked(key: str, *body: str) -> str:
    """Time the statements in line, since a wrapper would become the innermost function around them."""
    return block(f'starts["{key}"].append(perf_counter())', *body, f'stops["{key}"].append(perf_counter())')
