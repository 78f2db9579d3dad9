"""Finds the products that a program computes a second time, so as not to keep their results in memory."""

import re

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.hlo.module import Module
from tfstats_arrow.formats.hlo.products import ATTENTION, attention_flops, custom_calls

_CLONE = r"\.remat\d*(\.\d+)?"  # XLA's own pass adds this to a name


def recomputed_flops(module: Module, products: Vector) -> Vector:
    """Return the part of each instruction's own FLOPs in `products` that repeats what the program computed before."""
    outer, is_marked = module.outermost("fusion"), module.matches("metadata.op_name", "rematted_computation")
    if is_marked.any():
        is_marked &= ~_serves_forward_pass(module, outer, is_marked, products)[outer]
    recomputed = np.zeros(len(module))
    rows = custom_calls(module, ATTENTION)
    recomputed[rows] = [attention_flops(module, row)[1] for row in rows.tolist()]
    return np.where(is_marked | _is_clone(module)[outer], products, recomputed)


def _serves_forward_pass(module: Module, outer: Vector, is_marked: Vector, products: Vector) -> Vector:
    """Return True for each instruction whose result a product of the forward pass needs.

    The compiler can merge a recomputation with its original, and keep the name of either.
    """
    is_backward = module.matches("metadata.op_name", r"transpose\(") & ~is_marked
    is_forward = module.matches("metadata.op_name", r"jvp\(") & ~is_backward & ~is_marked
    serves, stops = np.zeros(len(module), bool), module.has_opcode("while", "opt-barrier")
    stops[outer[is_backward]] = True
    waiting = outer[is_forward & (products != 0)].tolist()
    while waiting:
        for operand in module.operands.of(waiting.pop()):
            if not serves[operand] and not stops[operand]:
                serves[operand] = True
                waiting.append(operand)
    return serves


def _is_clone(module: Module) -> Vector:
    """Return True for each of XLA's own recomputations. If it dropped the original, the first clone stands for that."""
    is_clone = module.matches("name", _CLONE)
    if is_clone.any():
        originals = set(module.words("name"))
        for row in np.flatnonzero(is_clone).tolist():
            original = re.sub(_CLONE, "", module.text_at("name", row))
            is_clone[row] = original in originals
            originals.add(original)
    return is_clone
