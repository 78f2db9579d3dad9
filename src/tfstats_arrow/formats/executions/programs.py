"""How XLA's programs are named."""

import re

LABEL = re.compile(r"(?P<name>.+)\((?P<id>\d{1,20})\)", re.ASCII | re.DOTALL)  # as a profile lists them
# TensorFlow appends how many functions it has traced so far, hashes of its options, and a count of instructions.
_TRACED = re.compile(r"(a_inference_.+?)_\d+(__Xla.*|_*\.\d+|_*)", re.DOTALL)


def program_name(module: str) -> str:
    """The part of a module's name that is the same in every compilation of a function."""
    match = _TRACED.fullmatch(module)
    return match[1] if match else module.partition("__Xla")[0]
