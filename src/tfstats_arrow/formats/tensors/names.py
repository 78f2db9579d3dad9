"""Works out each tensor's readable label, scope and role from its name, since checkpoints record none of them."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

from tfstats_arrow import messages
from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import Error, MalformedError
from tfstats_arrow.formats.tensors.blocks import read_array
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Tensor
from tfstats_arrow.formats.tensors.dtypes import dtype_name

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_ATTRIBUTE, _SLOT, _VALUE = "/.ATTRIBUTES/", "/.OPTIMIZER_SLOT/", "/.ATTRIBUTES/VARIABLE_VALUE"
_OPTIMISERS = "Adam[A-Za-z]*|Nadam|Adagrad(DA)?|ProximalAdagrad|Adadelta|Adafactor|Momentum|RMS[Pp]rop|Ftrl|SGD|LAMB"
_SLOT_NAME = re.compile(rf"({_OPTIMISERS}|ExponentialMovingAverage|adam_[mv])(_[0-9]+)?")
_IN_OPTIMISER = re.compile(rf"(^|/)({_OPTIMISERS})(_[0-9]+)?/")
_BOOKKEEPING = re.compile(r"(^|/)(beta[12]_power(_[0-9]+)?|keras_api/metrics/.*|seed_generator_state)$")


class Meaning(NamedTuple):
    """A tensor's `label`, `scope` and `role`, as in the table `tensors`."""

    label: str
    scope: str | None
    role: str  # weight, slot, copy or other


def meanings(checkpoint: Checkpoint) -> dict[str, Meaning]:
    """Return the label, scope and role of each tensor of a checkpoint, by the tensor's name."""
    tensors, full_names = checkpoint.tensors, _full_names(checkpoint)
    copies, slots = _exported_copies(tensors, full_names), _tf1_slots(tensors)
    # A variable's own name serves if it has a scope and tells it from the others.
    uses = Counter(name for key, name in full_names.items() if key not in copies)
    variables = {key: name for key, name in full_names.items() if "/" in name and uses[name] == 1}
    optimisers = {name.removesuffix(f"_iterations{_VALUE}") for name in tensors if f"/_iterations{_VALUE}" in name}
    optimisers |= {name.partition(_SLOT)[2].rsplit("/", 3)[0] + "/" for name in tensors if _SLOT in name}

    def label(name: str) -> str:
        return variables.get(name) or object_path(name)

    def meaning(tensor: Tensor) -> Meaning:
        name = tensor.name
        if name in copies:
            return Meaning(object_path(name), scope_of(object_path(name)), "copy")
        if _SLOT in name:
            owner, _, slot = name.partition(_SLOT)
            own = label(owner + _VALUE)
            return Meaning(f"{own}/{object_path(slot).rpartition('/')[2]}", scope_of(own), "slot")
        if _ATTRIBUTE in name:
            # Keras 3 reaches the weights through their optimiser.
            in_optimiser = name.startswith(tuple(optimisers)) and "/_trainable_variables/" not in name
        elif name in slots:
            return Meaning(name, scope_of(slots[name]), "slot")
        else:
            in_optimiser = bool(not tensor.shape and _IN_OPTIMISER.search(name))
        if in_optimiser:
            role = "slot" if tensor.shape else "other"
        else:
            is_bookkeeping = _BOOKKEEPING.search(object_path(name)) or _BOOKKEEPING.search(label(name))
            role = "weight" if could_be_weight(tensor) and not is_bookkeeping else "other"
        return Meaning(label(name), scope_of(label(name)), role)

    return with_unique_labels({name: meaning(tensor) for name, tensor in tensors.items()})


def with_unique_labels(found: dict[str, Meaning]) -> dict[str, Meaning]:
    """Replace any label that several tensors share with each tensor's name."""
    uses = Counter(one.label for one in found.values())
    return {name: one if uses[one.label] == 1 else one._replace(label=name) for name, one in found.items()}


def _full_names(checkpoint: Checkpoint) -> dict[str, str]:
    """Return the names that TF2's variables had in the program, by their tensors' names."""
    graph = checkpoint.tensors.get(_OBJECT_GRAPH)
    if graph and (graph.dtype, graph.shape) == (messages.DT_STRING, ()):
        with suppress(Error, MalformedError), RangeReader() as reader:  # its damage is reported like any tensor's
            nodes = parse("TrackableObjectGraph", read_array(graph, reader).item()).nodes
            return {saved.checkpoint_key: saved.full_name for node in nodes for saved in node.attributes}
    return {}


def _exported_copies(tensors: dict[str, Tensor], full_names: dict[str, str]) -> set[str]:
    """Return the names of the variables that some releases of Keras export again, under `_all_variables`.

    A copy has its original's name, type, shape and checksum. No tensor is the original of two.
    """
    alike = defaultdict(list)
    for name, tensor in tensors.items():
        if full_name := full_names.get(name):
            alike[full_name, tensor.dtype, tensor.shape, *(part.checksum for part in tensor.slices)].append(name)
    copies = set()
    for names in alike.values():
        listed_again = [name for name in names if name.startswith("_all_variables/")]
        copies.update(listed_again[: len(names) - len(listed_again)])
    return copies


def object_path(name: str) -> str:
    """Return the object path in a TF2 tensor's name, without its markers and escapes."""
    if _ATTRIBUTE not in name:
        return name
    path = name.removesuffix(_VALUE).replace(_ATTRIBUTE, "/")
    return re.sub(r"\.([.S])", lambda match: "." if match[1] == "." else "/", path)


def scope_of(label: str) -> str | None:
    return label.rpartition("/")[0] or None


def _tf1_slots(tensors: dict[str, Tensor]) -> dict[str, str]:
    """Return the weight of each of TF1's slots, by their names.

    TF1 names a slot after its weight, with any scope of the optimiser in front: `train/dense/kernel/Adam`. An optimiser
    of any other name shows in that several weights have such a tensor, of their own shape and with the same last part.
    """
    found = []
    for name in tensors:
        *parts, last = name.split("/")
        if weight := next((end for at in range(len(parts)) if (end := "/".join(parts[at:])) in tensors), None):
            found.append((name, weight, last))
    uses = Counter(last for name, weight, last in found if tensors[name].shape == tensors[weight].shape)
    return {
        name: weight
        for name, weight, last in found
        if uses[last] > 1 or _SLOT_NAME.fullmatch(last) or _IN_OPTIMISER.search(name)
    }


def could_be_weight(tensor: Tensor) -> bool:
    """Return True if a weight can have this type and shape.

    Integers are weights when they are quantised, but a lone one is a counter.
    """
    name = dtype_name(tensor.dtype) or ""
    return "float" in name or "complex" in name or ("int" in name and bool(tensor.shape))
