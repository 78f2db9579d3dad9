"""Builds the rows of `functions` and `graph_signatures`, which are few enough for the protobuf runtime."""

from collections.abc import Iterator
from typing import Any

from tfstats_arrow.decode.columns import Rows
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.formats.graphs.attrs import Cells, attr_text
from tfstats_arrow.formats.tensors.dtypes import dtype_name, shape_of


def function_rows(graph: Rows) -> list[Cells]:
    """Return a row for each function in a graph's library. Raise MalformedError if one cannot be parsed."""
    functions, gradients = graph.entries("library.function"), graph.entries("library.gradient")
    gradient_of = dict(zip(*(gradients.text(f).to_pylist() for f in ("function_name", "gradient_func")), strict=True))
    returns, control_returns, attrs = (_maps(functions.entries(field)) for field in ("ret", "control_ret", "attr"))
    arguments = functions.entries("arg_attr")
    argument_attrs: list[dict[int, dict[str, bytes]]] = [{} for _ in range(len(functions))]
    for function, position, found in zip(
        arguments.parent, arguments["key"].tolist(), _maps(arguments.entries("value.attr")), strict=True
    ):
        argument_attrs[function][position] = found

    rows = []
    for index, raw in enumerate(functions.text("signature").to_pylist()):
        signature = parse("OpDef", raw)
        sides = signature.input_arg, signature.output_arg
        names, results = ([argument.name for argument in side] for side in sides)
        of_arguments = {
            f"{names[position] if position < len(names) else position}.{key}": value
            for position, found in argument_attrs[index].items()
            for key, value in found.items()
        }
        rows.append(
            {
                "name": signature.name,
                "signature": " -> ".join(f"({', '.join(f'{a.name}: {_type(a)}' for a in side)})" for side in sides),
                "arguments": names,
                "argument_dtypes": list(map(_type, signature.input_arg)),
                "results": results,
                "result_dtypes": list(map(_type, signature.output_arg)),
                "returns": sorted(returns[index].items()),
                "control_returns": sorted(control_returns[index].items()),
                "attrs": _as_text(attrs[index]),
                "argument_attrs": _as_text(of_arguments),
                "is_stateful": signature.is_stateful,
                "gradient": gradient_of.get(signature.name),
            }
        )
    return rows


def _maps(entries: Rows) -> list[dict[str, Any]]:
    """Return a map field with string keys as a dict for each row of its parent."""
    pairs = list(zip(entries.text("key").to_pylist(), entries.text("value").to_pylist(), strict=True))
    return [dict(pairs[start:end]) for start, end in zip(entries.offsets[:-1], entries.offsets[1:], strict=True)]


def _as_text(attrs: dict[str, bytes]) -> list[tuple[str, str | None]]:
    return [(key, attr_text(parse("AttrValue", attrs[key]))) for key in sorted(attrs)]


def _type(argument: Any) -> str:
    element = dtype_name(argument.type) or argument.type_attr or argument.type_list_attr
    return f"{argument.number_attr} * {element}" if argument.number_attr else element


def signature_rows(meta_graph: Any) -> Iterator[Cells]:
    for name, signature in sorted(meta_graph.signature_def.items()):
        for direction, tensors in (("input", signature.inputs), ("output", signature.outputs)):
            for key, info in sorted(tensors.items()):
                yield {
                    "meta_tags": list(meta_graph.meta_info_def.tags),
                    "signature": name,
                    "method": signature.method_name or None,
                    "direction": direction,
                    "key": key,
                    "tensor": _tensor_names(info),
                    "dtype": dtype_name(info.dtype),
                    "shape": shape_of(info.tensor_shape) if info.HasField("tensor_shape") else None,
                }


def _tensor_names(info: Any) -> str:
    sparse = [name for _, name in info.coo_sparse.ListFields()]
    return info.name or ", ".join([*sparse, *map(_tensor_names, info.composite_tensor.components)])
