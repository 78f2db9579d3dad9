"""Carries facts through a graph: along edges, into the functions that are called, through branches and round loops.

A node is visited once for each distinct call and each pass of a loop. It keeps only what held on every visit.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

from tfstats_arrow.decode.pool import parse
from tfstats_arrow.formats.graphs.shapes.facts import NOTHING, Facts, Numbers, Unknown, combined, declared, either
from tfstats_arrow.formats.graphs.shapes.node import FedNode
from tfstats_arrow.formats.graphs.shapes.rules import apply, output_names, rule_for
from tfstats_arrow.formats.graphs.tables import INFERRED_SHAPES
from tfstats_arrow.formats.rows.output import Output
from tfstats_arrow.formats.tensors.dtypes import dtype_name

_CALL_OPS = {"PartitionedCall", "StatefulPartitionedCall"}
_BRANCH_OPS = {"If", "StatelessIf", "Case", "StatelessCase"}
_LOOP_OPS = {"While", "StatelessWhile"}
_MERGE_OPS = {"Merge", "RefMerge"}
_BACK_EDGE_OPS = {"NextIteration", "RefNextIteration"}
_OPS_WITH_ONE_LIST_OF_OUTPUTS = _CALL_OPS | _BRANCH_OPS | _LOOP_OPS
# Beyond these limits facts are dropped, so that no graph takes long.
_MAX_CALLS = 32  # of one function, with distinct arguments
_MAX_DEPTH = 50
_MAX_PASSES = 8


def add_shapes(graph_def: memoryview, out: Output) -> None:
    """Add the rows of `inferred_shapes`, numbering the nodes from 0. Raise MalformedError if the graph is damaged."""

    @cache
    def as_stored(shape: Numbers | None) -> list[int] | None:
        return None if shape is None else [-1 if isinstance(size, Unknown) else size for size in shape]

    known = {
        node_id: node
        for node_id, node in enumerate(facts_by_node(parse("GraphDef", graph_def)))
        if node and any(tensor.shape is not None for tensor in node.outputs + node.inputs)
    }
    out.add(
        INFERRED_SHAPES,
        graph_node_id=list(known),
        input_shapes=[[as_stored(tensor.shape) for tensor in node.inputs] for node in known.values()],
        output_shapes=[[as_stored(tensor.shape) for tensor in node.outputs] for node in known.values()],
    )


class OutputRef(NamedTuple):
    """An output of the node at `position` in a body. The arguments count as the outputs of an extra, last node."""

    position: int
    slot: int


class Body:
    """The nodes of a graph's top level or of one function, with their inputs resolved."""

    def __init__(self, nodes: Sequence[Any], library: Mapping[str, Any], function: Any = None) -> None:
        self._library = library
        self._in_function = function is not None
        self.ops: list[str] = [node.op for node in nodes]
        self.attrs = [node.attr for node in nodes]
        self.recorded = [_recorded_outputs(attrs) for attrs in self.attrs]
        self._positions: dict[str, int | None] = {}
        for position, node in enumerate(nodes):
            self._positions[node.name] = None if node.name in self._positions else position
        arguments = (
            function.signature.input_arg if function and _are_single_tensors(function.signature.input_arg) else []
        )
        self._argument_slots = {argument.name: slot for slot, argument in enumerate(arguments)}
        self.inputs = [[self._resolve(name) for name in node.input if name[:1] != "^"] for node in nodes]
        self.declared_arguments = list(_declared_arguments(function)) if function else []
        results = (
            function.signature.output_arg if function and _are_single_tensors(function.signature.output_arg) else []
        )
        self.results = [self._resolve(function.ret.get(result.name, "")) for result in results]
        self.order = self._in_order()
        self.has_loop = not _BACK_EDGE_OPS.isdisjoint(self.ops)

    def is_back_edge(self, ref: OutputRef | None) -> bool:
        return ref is not None and ref.position < len(self.ops) and self.ops[ref.position] in _BACK_EDGE_OPS

    def _resolve(self, written: str) -> OutputRef | None:
        if self._in_function and written in self._argument_slots:
            return OutputRef(len(self.ops), self._argument_slots[written])
        name, *suffixes = written.split(":")
        if (position := self._positions.get(name)) is None:
            return None
        index = 0
        if suffixes and suffixes[-1].isdecimal() and len(suffixes[-1]) < 10:
            index = int(suffixes.pop())
        if not self._in_function:
            return None if suffixes else OutputRef(position, index)
        slot = self._named_slot(position, suffixes[0], index) if len(suffixes) == 1 else None
        return None if slot is None else OutputRef(position, slot)

    def _named_slot(self, position: int, output: str, index: int) -> int | None:
        """Return the slot of `node:output:index`, or None if it takes the op's definition, which graphs lack."""
        op, recorded = self.ops[position], self.recorded[position]
        if op in self._library:
            results = self._library[op].signature.output_arg
            names = [result.name for result in results]
            return names.index(output) if output in names and _are_single_tensors(results) else None
        if output in output_names(op):
            return output_names(op).index(output)
        if not output_names(op) and (op in _OPS_WITH_ONE_LIST_OF_OUTPUTS or rule_for(op)):
            return index
        return 0 if len(set(recorded)) == 1 and not rule_for(op) else None  # any slot will do if all are alike

    def _in_order(self) -> list[int]:
        """Return the nodes with producers first, ignoring edges that close a loop. Any other cycle is left out."""
        consumers: list[list[int]] = [[] for _ in self.ops]
        waits_for = [0] * len(self.ops)
        for position, inputs in enumerate(self.inputs):
            is_merge = self.ops[position] in _MERGE_OPS
            for ref in inputs:
                if ref and ref.position < len(self.ops) and not (is_merge and self.is_back_edge(ref)):
                    consumers[ref.position].append(position)
                    waits_for[position] += 1
        order = [position for position, count in enumerate(waits_for) if not count]
        for position in order:  # a node is appended once its producers are, so this loop reaches it too
            for consumer in consumers[position]:
                waits_for[consumer] -= 1
                if not waits_for[consumer]:
                    order.append(consumer)
        return order


def _are_single_tensors(arguments: Sequence[Any]) -> bool:
    """Return True if each argument is one tensor, and not a generic function's list of them."""
    return not any(argument.number_attr or argument.type_list_attr for argument in arguments)


def _recorded_outputs(attrs: Any) -> list[Facts]:
    if "_output_shapes" not in attrs:
        return []
    return [Facts(declared(shape)) for shape in attrs["_output_shapes"].list.shape]


def _declared_arguments(function: Any) -> Iterator[Facts]:
    listed = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else []
    for slot, argument in enumerate(function.signature.input_arg):
        recorded = _recorded_outputs(function.arg_attr[slot].attr) if slot in function.arg_attr else []
        facts = recorded[0] if recorded else NOTHING
        if not recorded and slot < len(listed):
            facts = Facts(declared(listed[slot]))
        if dtype_name(argument.type) == "resource" and len(argument.handle_data) == 1:
            facts = facts._replace(held=declared(argument.handle_data[0].shape))
        yield facts


class NodeFacts(NamedTuple):
    inputs: list[Facts]
    outputs: list[Facts]


def facts_by_node(graph: Any) -> list[NodeFacts | None]:
    """Return the facts of each node of a GraphDef: those at the top level, then those of each function."""
    flow = _Flow(graph.library.function)
    top_level = Body(graph.node, flow.library)
    flow.run(top_level, [])
    flow.run_remaining_functions(top_level)
    return [facts for body in (top_level, *flow.bodies) for facts in flow.found.get(body, [None] * len(body.ops))]


class _Flow:
    """Propagates facts through one graph and its library of functions."""

    def __init__(self, functions: Sequence[Any]) -> None:
        names = Counter(function.signature.name for function in functions)
        self.library = {f.signature.name: f for f in functions if names[f.signature.name] == 1}
        self.bodies = [Body(function.node_def, self.library, function) for function in functions]
        self.found: dict[Body, list[NodeFacts | None]] = {}
        self._by_name = {
            function.signature.name: body
            for function, body in zip(functions, self.bodies, strict=True)
            if function.signature.name in self.library
        }
        self._results: dict[Body, dict[tuple[Facts, ...], list[Facts]]] = {body: {} for body in self.bodies}
        self._too_deep: list[Body] = []
        self._depth = 0

    def run_remaining_functions(self, top_level: Body) -> None:
        """Run, on their declared arguments, the functions of which some call was not followed."""
        followed: set[str] = set()
        used_otherwise: set[str] = set()
        for body in (top_level, *self.bodies) if self.bodies else ():
            for op, attrs in zip(body.ops, body.attrs, strict=True):
                if op in self.library:
                    followed.add(op)
                if op in _CALL_OPS or op in _BRANCH_OPS or op in _LOOP_OPS:
                    followed.update(_functions_in(attrs))
                elif not rule_for(op):
                    used_otherwise.update(_functions_in(attrs))
        for name, body in self._by_name.items():
            if name in used_otherwise or name not in followed:
                self._call_body(body, [])
        for body in self.bodies:
            if body not in self.found:
                self._call_body(body, [])
        while self._too_deep:
            self._call_body(self._too_deep.pop(), [])

    def run(self, body: Body, arguments: list[Facts]) -> list[Facts]:
        """Propagate facts through a body, given those of its arguments, and return the facts of its results."""
        outputs = [*body.recorded, arguments]
        found = self.found.setdefault(body, [None] * len(body.ops))

        def fetch(ref: OutputRef | None) -> Facts:
            return outputs[ref.position][ref.slot] if ref and ref.slot < len(outputs[ref.position]) else NOTHING

        # Only a loop of Merge and NextIteration nodes needs more than one pass.
        for number in range(_MAX_PASSES + 1):
            before = list(outputs)
            for position in body.order:
                op, refs = body.ops[position], body.inputs[position]
                inputs = [fetch(ref) for ref in refs]
                if op in _MERGE_OPS:
                    inputs = _merge_inputs(inputs, [body.is_back_edge(ref) for ref in refs], number)
                    inferred = [reduce(either, inputs)] if inputs else []
                else:
                    inferred = self._infer(op, FedNode(inputs, body.attrs[position]))
                outputs[position] = _each_combined(body.recorded[position], inferred)
                visit, earlier = NodeFacts(inputs, outputs[position]), found[position]
                found[position] = NodeFacts(*map(_each_either, visit, earlier)) if earlier else visit
            if not body.has_loop or (number and outputs == before):
                break
        return [fetch(ref) for ref in body.results]

    def _infer(self, op: str, node: FedNode) -> list[Facts]:
        if op in self.library:
            return self._call(op, node.inputs)
        if rule := rule_for(op):
            return apply(rule, node)
        if op in _CALL_OPS:
            return self._call(_function_at(node, "f"), node.inputs)
        if op in _BRANCH_OPS:
            results = [self._call(name, node.inputs[1:]) for name in _functions_in(node.attrs)]
            return reduce(_each_either, results) if results else []
        return self._loop(node) if op in _LOOP_OPS else []

    def _loop(self, node: FedNode) -> list[Facts]:
        """Return the facts of a While's variables that hold in every iteration."""
        body = _function_at(node, "body")
        invariants = node.attrs["output_shapes"].list.shape if "output_shapes" in node.attrs else []
        variables = _each_combined([Facts(declared(shape)) for shape in invariants], node.inputs)
        for _ in range(_MAX_PASSES):
            before, variables = variables, _each_either(variables, self._call(body, variables))
            if variables == before:
                break
        else:
            variables = []
            self._call(body, variables)
        self._call(_function_at(node, "cond"), variables)
        return variables

    def _call(self, name: str, arguments: Sequence[Facts]) -> list[Facts]:
        return self._call_body(self._by_name[name], arguments) if name in self._by_name else []

    def _call_body(self, body: Body, given: Sequence[Facts]) -> list[Facts]:
        results = self._results[body]
        arguments = _each_combined(body.declared_arguments, given)
        if tuple(arguments) not in results and len(results) >= _MAX_CALLS:
            arguments = body.declared_arguments
        key = tuple(arguments)
        if key not in results:
            if self._depth >= _MAX_DEPTH:
                self._too_deep.append(body)
                return []
            results[key] = []  # what a function gets that calls itself
            self._depth += 1
            results[key] = self.run(body, arguments)
            self._depth -= 1
        return results[key]


def _merge_inputs(inputs: list[Facts], closes_loop: list[bool], pass_number: int) -> list[Facts]:
    """Return the inputs of a Merge for one pass, with the edges that close a loop replaced where needed.

    The first pass supposes that the loop changes nothing. The last is reached only if the loop never settles, and drops
    all that those edges say.
    """
    if not any(closes_loop) or 0 < pass_number < _MAX_PASSES:
        return inputs
    supposed = inputs[closes_loop.index(False)] if pass_number == 0 and not all(closes_loop) else NOTHING
    return [supposed if closes else facts for facts, closes in zip(inputs, closes_loop, strict=True)]


def _each_combined(recorded: list[Facts], inferred: Sequence[Facts]) -> list[Facts]:
    if not recorded:
        return list(inferred)
    return [combined(one, other) for one, other in zip_longest(recorded, inferred, fillvalue=NOTHING)]


def _each_either(first: list[Facts], second: list[Facts]) -> list[Facts]:
    return [either(one, other) for one, other in zip_longest(first, second, fillvalue=NOTHING)]


def _function_at(node: FedNode, key: str) -> str:
    return str(node.attrs[key].func.name) if key in node.attrs else ""


def _functions_in(attrs: Any) -> Iterator[str]:
    for value in attrs.values():
        if value.HasField("func"):
            yield value.func.name
        yield from (function.name for function in value.list.func)
