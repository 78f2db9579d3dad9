"""Works out labels and roles from the paths in a tree of tensors, as JAX and PyTorch save them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product, takewhile

from tfstats_arrow.formats.tensors.checkpoint import Tensor
from tfstats_arrow.formats.tensors.dtypes import dtype_name
from tfstats_arrow.formats.tensors.names import Meaning, could_be_weight, scope_of, with_unique_labels

# An optimiser can hold the model too.
_IN_OPTIMISER = re.compile(
    r"(^|/)(opt_?state|optimi[sz]er(_state|_variables)?(?!/(model|target|params)/))/"
    r"|(^|/)(exp_avg(_sq)?|momentum_buffer|inner_(opt_)?states?|acc_grads|hyperparams|[0-9]+/trace|sum_of_squares)(/|$)"
)
_MOMENT = re.compile(r"(?<![^/])(mu|nu|trace|v|v_row|v_col)(?![^/])")
_AVERAGE = re.compile(r"(^|/)(ema|ema_params|params_ema|ema_model|model_ema)/")
_STATE = re.compile(
    r"(^|/)(metrics_variables|batch_stats|rngs?|rng_state|seed_generator\w*)(/|$)"
    r"|(^|/)(running_(mean|var)|num_batches_tracked|position_ids)$"
)
_RUNNING = re.compile(r"(.*/)(mean|var)")
_MODEL = re.compile(r"(.*_)?(params|model|weights)")
# Optax's states are tuples of named fields, and programs give an optimiser a short name. Without one of these signs, a
# repeat is another network, as with `student/module` beside `teacher`.
_OPTIMISERS_FIELD = re.compile(r"(^|/)[0-9]+/[^/]*[^0-9/]|(^|[/_])(opt(im\w*)?|tx)[/_]")
_MODEL_DEPTH = 4  # the most parts that are looked at for a model, as in `state/actor/params`
_Branch = dict[str, Tensor]  # by the rest of their labels


def meanings_in_tree(
    tensors: Mapping[str, Tensor], paths: Mapping[str, Sequence[str]], counters: Collection[str] = ()
) -> dict[str, Meaning]:
    """Return each tensor's label, scope and role, by its name. `counters` were Python's numbers, and so no weights."""
    labels = {name: "/".join(path).removesuffix("/value") for name, path in paths.items()}  # as Flax NNX ends each
    known = set(labels.values())
    roles = {
        name: "other" if name in counters else _role(tensors[name], label, known) for name, label in labels.items()
    }
    averages = [name for name, role in roles.items() if role == "weight" and _AVERAGE.search(labels[name])]
    if len(averages) < list(roles.values()).count("weight"):
        roles |= dict.fromkeys(averages, "slot")
    unknown = {labels[name]: tensors[name] for name, role in roles.items() if role == "weight"}
    roles |= {tensor.name: "slot" if tensor.shape else "other" for tensor in _in_optimisers(unknown)}
    # A slot's path ends like that of its weight, which may have a few parts more in front.
    weights = {end: label for name, label in labels.items() if roles[name] == "weight" for end in _ends(label)[:3]}

    def scope(name: str) -> str | None:
        owners = (weights[end] for end in _ends(labels[name]) if end in weights) if roles[name] == "slot" else iter(())
        return scope_of(next(owners, labels[name]))

    return with_unique_labels({name: Meaning(labels[name], scope(name), roles[name]) for name in tensors})


def _role(tensor: Tensor, label: str, labels: Collection[str]) -> str:
    # A layer can be called `mu` too, but has no count of steps beside it.
    moments, running = list(_MOMENT.finditer(label)), _RUNNING.fullmatch(label)
    if _IN_OPTIMISER.search(label) or any(f"{label[: moment.start()]}count" in labels for moment in moments):
        return "slot" if tensor.shape or moments else "other"
    is_state = _STATE.search(label) or (running and all(running[1] + each in labels for each in ("mean", "var")))
    is_random_key = dtype_name(tensor.dtype) == "uint32" and tensor.shape in ((2,), (4,))
    return "weight" if could_be_weight(tensor) and not is_state and not is_random_key else "other"


def _in_optimisers(tensors: _Branch) -> list[Tensor]:
    """Return those tensors that lie beside a model, in a branch which is the state of its optimiser."""
    forks: dict[tuple[str, ...], dict[str, _Branch]] = defaultdict(lambda: defaultdict(dict))
    for label, tensor in tensors.items():
        parts = label.split("/")
        for depth in range(min(len(parts) - 1, _MODEL_DEPTH)):
            forks[tuple(parts[:depth])][parts[depth]]["/".join(parts[depth + 1 :])] = tensor
    found: dict[str, Tensor] = {}
    # The innermost come first, or a second model would pass for an optimiser of the first by having one of its own.
    for path in sorted(forks, key=len, reverse=True):
        branches = {key: {end: t for end, t in own.items() if t.name not in found} for key, own in forks[path].items()}
        models = {key for key in branches if _MODEL.fullmatch(key)}
        others = branches.keys() - models
        if not path and not models and len(branches) == 2:
            # A layer is often repeated within a model, so a branch without such a name has to have several.
            models = {key for key, own in branches.items() if len(set(map(scope_of, own))) > 1}
        for model, other in product(models, others):
            if model != other and _is_state_of(branches[other], branches[model], model, other):
                found |= {tensor.name: tensor for tensor in branches[other].values()}
    return list(found.values())


def _is_state_of(branch: _Branch, model: _Branch, key: str, name: str) -> bool:
    """Return True if the branch `name` repeats the whole of the model `key` under a field, and has little else.

    A place in a list is no field, and nor is the model's name, so `members/0` or `teacher/params` is another model.
    """
    # The branch may repeat the tree from further down, as Flax has `params` beside `batch_stats`.
    levels = map(set, zip(*(label.split("/")[:-1] for label in model), strict=False))
    stem = [part for (part,) in takewhile(lambda level: len(level) == 1, levels)]
    weights = {label.split("/", len(stem))[-1]: tensor for label, tensor in model.items()}
    repeats: dict[str, int] = defaultdict(int)  # how many of the weights each field has
    unmatched = 0
    for label, tensor in branch.items():
        if end := next((end for end in _ends(label) if end in weights), None):
            repeats[label.removesuffix(end)] += tensor.shape == weights[end].shape
        else:
            unmatched += tensor.count
    whole = [start for start, count in repeats.items() if count == len(weights)]
    fields = {part for start in whole if _OPTIMISERS_FIELD.search(f"{name}/{start}") for part in start.split("/")}
    has_field = any(not part.isdigit() for part in fields - {"", key, *stem})
    return has_field and unmatched < sum(tensor.count for tensor in weights.values())


def _ends(label: str) -> list[str]:
    """Return a label, and what is left of it after each of its parts."""
    parts = label.split("/")
    return ["/".join(parts[first:]) for first in range(min(len(parts), 32))]
