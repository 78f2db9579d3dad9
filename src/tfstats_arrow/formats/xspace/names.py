"""Parses the names of a profile's events, and their string stats."""

import re
from typing import NamedTuple

from tfstats_arrow.formats.executions import labels

# A name of JAX's can hold colons, and its op can be empty or have parameters in brackets.
_NODE_AND_OP = re.compile(r"(?P<name>.+?):(?:(?P<op>[A-Za-z_][\w>]*)(?:\[.*\])?)?")
_SCOPE_END = re.compile("::(?!:)")  # a scope without an op ends in a colon of its own
_XLA_SCOPES = ("XlaModule:", "Thunk:")  # spelled like a node, and the same for every kernel of XLA's
_INSTRUCTION = re.compile(r"%?(?:[^\s=]*::)?([^\s=]+)")
_OPCODE = re.compile(r" ([a-z][a-z0-9-]*)\(")
_COMMUNICATION = re.compile(
    r"((ragged-)?all-(reduce|gather|to-all)|reduce-scatter|collective-(permute|broadcast)).*"
    r"|(host )?(send|recv)(-done)?|(copy|async|async-collective)-done|(in|out)feed"
)
_NCCL_KERNEL = re.compile(r"(void )?([nr]|ms)ccl(Dev)?(\w*Kernel)")
_NCCL_OPCODES = {"AllReduce": "all-reduce", "AllGather": "all-gather", "ReduceScatter": "reduce-scatter"}
_COMMAND_BUFFER = re.compile(r"(.*::)?command_buffer([._]\d+)*")
_XLA_KERNEL = re.compile(r"(?P<sort>(wrapped_|[a-z0-9_]*?fusion)[a-z0-9_]*?)(_(?P<number>\d+))?")
_COPY_SIZE = re.compile(r"\b(?:num_bytes|size): ?(\d{1,18})\b", re.ASCII)


class Node(NamedTuple):
    """The node's name and op that a piece of text gives. None leaves that part of an event as it was."""

    name: str | None = None
    op: str | None = None


def host_event(raw_name: str, display_name: str) -> Node:
    """Parse a host event's name. The result's name is None where it is the event's own.

    `name:Op` is an op, and so is a function's call. A user's own `epoch:3` or `load:images` is not.
    """
    row = labels.host_row(raw_name)
    if row.op and not (row.op == display_name or row.op[0].isupper() or row.op[0] == "_"):
        return Node()
    return Node(None if row.name == raw_name else row.name, row.op)


def annotated(annotation: str) -> Node:
    """Parse the innermost `name:Op` of `outer:Op#key=value#::inner:Op`. Of fused nodes, `a;b:Op`, take the first."""
    for part in reversed(_SCOPE_END.split(labels.METADATA.sub("", annotation))):
        if part not in _XLA_SCOPES and (match := _NODE_AND_OP.fullmatch(part)):
            return Node(match["name"].partition(";")[0], match["op"])
    return Node()


def framework_op(tf_op: str) -> Node:
    """Parse the stat `tf_op`, which is an annotation or a bare name."""
    node = annotated(tf_op)
    return node if node.name or tf_op.startswith(_XLA_SCOPES) else Node(tf_op)


def instruction(text: str) -> Node:
    """Parse `fusion.3`, `while.1::fusion.3` or `%fusion.3 = f32[8] fusion(...)`. The op is the name less its number."""
    match = _INSTRUCTION.match(text)
    return Node(match[1], match[1].partition(".")[0]) if match else Node()


def opcode_in(text: str) -> str | None:
    """Return the opcode in `%name = shape opcode(operands)`, or else guess it from the name, which often has it."""
    match = _OPCODE.search(text)
    return match[1] if match else instruction(text).op


def communication(opcode: str | None) -> Node:
    """Return the opcode as the op if it moves data, so that it overrides the op of the node it was made from.

    The partitioner gives an `all-reduce` the node of the product that it sums, and JAX names one `psum`.
    """
    return Node(op=opcode) if opcode and _COMMUNICATION.fullmatch(opcode) else Node()


def collective_kernel(kernel: str) -> Node:
    """Return the op of a kernel of NCCL or RCCL. Some serve every collective, and give just `collective`."""
    if not _NCCL_KERNEL.match(kernel):
        return Node()
    return Node(op=next((opcode for word, opcode in _NCCL_OPCODES.items() if word in kernel), "collective"))


def is_command_buffer(hlo_op: str) -> bool:
    return bool(_COMMAND_BUFFER.fullmatch(hlo_op))


def kernel_spelling(name: str) -> str:
    """Return a name as XLA spells it in the kernel that it compiles, without the `.kd` that ROCm appends."""
    return re.sub(r"\W", "_", name.removesuffix(".kd"))


def fusion_of(kernel: str) -> str | None:
    """Turn a kernel's `loop_add_fusion_2` back into `loop_add_fusion.2`. Return None if XLA did not compile it."""
    if not (match := _XLA_KERNEL.fullmatch(kernel.removesuffix(".kd"))):
        return None
    return f"{match['sort']}.{match['number']}" if match["number"] else match["sort"]


def in_module(module: str | None, name: str | None) -> str | None:
    """Prefix an instruction's name with its program's, since every program has a `fusion.1`."""
    return f"{labels.program_name(module)}/{name}" if module and name else name


def copy_size(details: str) -> int:
    """Return the bytes that the stat `memcpy_details` gives, or -1."""
    match = _COPY_SIZE.search(details)
    return int(match[1]) if match else -1
