"""Parses the names and labels of traced rows and of XLA's programs. Each release of a tracer has its own spelling."""

import re
from functools import lru_cache
from typing import NamedTuple

METADATA = re.compile(r"#[^#]*#")  # the `#key=value#` that a tracer appends to a name
PROGRAM_LABEL = re.compile(r"(?P<name>.+)\((?P<id>\d{1,20})\)", re.ASCII | re.DOTALL)  # as a profile lists them
# TensorFlow appends how many functions it has traced so far, hashes of its options, and a count of instructions.
_TRACED_FUNCTION = re.compile(r"(a_inference_.+?)_\d+(__Xla.*|_*\.\d+|_*)", re.DOTALL)
_CALL = re.compile(r" = ([^\s(]+)\(")
_OP_ALONE = re.compile(r"_?[A-Z]\w*")
_NODE_AND_OP = re.compile(r"(?P<name>[^:]+):(?P<op>[\w>]*)(?:::?(?P<rest>.*))?", re.DOTALL)
_LABELLED_NODE = re.compile(r"([^:\s]+):([A-Z_]\w*)(?=::|\s|$)")
_COPY = re.compile(r"memcpy([a-z](to|2)[a-z](async)?|other|unknown|\?\?|<unknown>)?", re.IGNORECASE)
_COPY_SIZE = re.compile(r"\b(\d{1,18}) bytes\b|\b(?:num_bytes|size): ?(\d{1,18})\b", re.ASCII)
_LAUNCH_DETAILS = re.compile(r"(?<!\s)\s+(regs|registers_per_thread):")


class ParsedName(NamedTuple):
    name: str
    op: str | None = None
    kernel: str | None = None
    is_copy: bool = False
    size: int | None = None


@lru_cache(maxsize=1 << 14)  # each batch has the labels of the last
def executor_op(label: str) -> str | None:
    """Return the op in an executor's `[cpu 1.0MB] name = Op(inputs)`, or the bare `Op` of Grappler's simulation."""
    if match := _CALL.search(label):
        return match[1]
    return label if _OP_ALONE.fullmatch(label) else None


def executor_inputs(label: str) -> list[str]:
    """Return the names of the input nodes that an executor's label lists."""
    match = _CALL.search(label)
    listed = label[match.end() :].removesuffix(")") if match else ""
    return [name.removeprefix("^").partition(":")[0] for name in listed.split(", ") if name]


def host_row(raw_name: str) -> ParsedName:
    """Parse the name of a host's row: `name:Op`, or an event of the runtime such as `ExecutorState::Process`."""
    plain = METADATA.sub("", raw_name)
    match = re.fullmatch(r"([^:\s]+):([\w>]+)", plain)
    return ParsedName(match[1], match[2]) if match else ParsedName(plain.strip() or raw_name)


def stream_row(raw_name: str, label: str) -> ParsedName:
    """Parse the name and label of a kernel or a copy, in one of these spellings:

    raw_name                                                            label
    name:Op, name:Op#id=7#                                              empty, or the kernel and its details
    name:Op#...#::kernel, name:Op#...#@@kernel                          empty
    name                                                                name:Op and details
    edge:MEMCPYHtoD, name:Op:MEMCPYDtoD, edge::MemcpyHtoD, MEMCPYHtoD   the size of the copy
    a bare kernel name, which belongs to no node                        anything
    """
    annotation, _, kernel = raw_name.partition("@@")
    annotation = METADATA.sub("", annotation)
    name, op = annotation or kernel, None
    match = _NODE_AND_OP.fullmatch(annotation)
    if match and match["op"] and not _COPY.fullmatch(match["op"]):
        name, op, kernel = match["name"], match["op"], kernel or match["rest"]
    elif match and _COPY.fullmatch(last := annotation.rpartition(":")[2]):
        name, kernel = match["name"], last
    elif (labelled := _LABELLED_NODE.match(label)) and (labelled[1] == name or _COPY.fullmatch(name)):
        name, op, kernel = labelled[1], labelled[2], "" if labelled[1] == name else name
        label = label if kernel else ""
    elif _COPY.fullmatch(name) or "::" in name or "(" in name:
        kernel = name

    first_word = label.partition(" ")[0]
    copy = next(filter(_COPY.fullmatch, [(kernel or "").rpartition(":")[2], first_word]), None)
    size = _COPY_SIZE.search(label)
    size_bytes = int(size[1] or size[2]) if size else None
    if copy or (size and size[0] == label):
        return ParsedName(name, op, copy, True, size_bytes)
    if not kernel and (details := _LAUNCH_DETAILS.search(label)):
        kernel = label[: details.start()]
    return ParsedName(name, op, kernel or None, False, size_bytes)


def program_name(module: str) -> str:
    """Return the part of a module's name that is the same in every compilation of a function."""
    match = _TRACED_FUNCTION.fullmatch(module)
    return match[1] if match else module.partition("__Xla")[0]
