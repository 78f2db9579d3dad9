"""Works out labels and roles from the paths in a tree of tensors, as JAX and PyTorch save them."""

import re
from collections.abc import Collection, Mapping, Sequence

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


def _ends(label: str) -> list[str]:
    """Return a label, and what is left of it after each of its parts."""
    parts = label.split("/")
    return ["/".join(parts[first:]) for first in range(min(len(parts), 32))]
