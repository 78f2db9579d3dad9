from support import CPU, EPOCH_US, op, step

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import memory
from tfstats_arrow.answers.blocks.model import ShownTable


def holding(name, op_type, start_us, size):
    records = [{"alloc_micros": EPOCH_US + start_us, "alloc_bytes": size}]
    return op(name, op_type, start_us, 1, memory=[{"allocator_name": "cpu", "allocation_records": records}])


def test_many_small_activations_outweigh_the_largest_node():
    nodes = [holding(f"net/block{n % 2}/Relu_{n}", "Relu", n, 100) for n in range(8)]
    nodes.append(holding("gradients/net/block1/Conv2D_grad/Conv2DBackpropInput", "Conv2DBackpropInput", 9, 200))
    db = tfs.read(step((CPU, nodes)).SerializeToString(), kind="step_stats")
    blocks = memory.ANALYSIS.run_blocks(db._engine, None)
    by_op, by_layer, by_node = (block for block in blocks if isinstance(block, ShownTable))
    assert [row[:3] for row in by_op.rows] == [("Relu", 8, 800), ("Conv2DBackpropInput", 1, 200)]
    assert by_op.note == "The backward pass made 20% of it, and the forward pass and other work 80%."
    assert [row[:3] for row in by_layer.rows] == [("net/block1", 5, 600), ("net/block0", 4, 400)]
    assert (by_node.rows[0][2], by_node.totals["held_bytes"]) == (200, 1000)
