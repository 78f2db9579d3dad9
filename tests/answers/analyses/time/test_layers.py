"""Time by layer, forward and backward together."""

import pytest
from support import CPU, DATA, op, rows, step, value
from timed_steps import in_us

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

FORWARD = {
    "conv1/Conv2D": "conv1",
    "net/conv/Conv2D/ReadVariableOp": "net/conv",
    "net/bn/AssignMovingAvg_1/sub_1": "net/bn",
    "net/conv/Relu/_36": "net/conv",
    "net/value/add/ReadVariableOp": "net/value",
    "net/add_1/add": "net/add_1",
    "net/add_1/Add": "net/add_1",
    "net/dropout_3/dropout/Mul": "net/dropout_3",
    "net/dropout/stateless_dropout/Mul": "net/dropout",
    "net/gradients_of_x/MatMul": "net/gradients_of_x",
    "InceptionV3/Conv2d_1a_3x3/BatchNorm/FusedBatchNorm": "InceptionV3/Conv2d_1a_3x3/BatchNorm",
    "replica_4/bert/key/einsum/Einsum/Cast": "bert/key",
    "StatefulPartitionedCall/net/head/MatMul": "net/head",
    "while/body/_1/while/net/head/MatMul": "net/head",
    "net/lstm/while/body/_1/net/lstm/while/lstm_cell/MatMul": "net/lstm/lstm_cell",
    "rnn/body/_1/concat": "rnn",
    "Momentum/update_conv1/kernel/ResourceApplyMomentum": "Momentum",
    "conv1/kernel/read": "conv1",
    "MatMul": None,
    "Add_2/ReadVariableOp": None,
    "jit_train_step/copy.11": None,
    "a_inference_one_step_on_data_539/fusion": None,
    "jit(step)/jvp(encoder)/tanh": "encoder",
    "jit(step)/jit(main)/jvp(MLP)/Dense_0/transpose": "MLP/Dense_0",
    "jit(step)/jvp(stack)/while/body/closed_call/cell/jit(relu)/max": "stack/cell",
    "jit(step)/jvp(attention)/bij,bjk->bik/dot_general": "attention",
    "jit(f)/head/transpose[permutation=(1, 0)]": "head",
    "jit(step)/jvp(jit(encoder))/tanh": "step/encoder",
    None: None,
}
BACKWARD = {
    "gradients/conv1/Conv2D_grad/Conv2DBackpropFilter": "conv1",
    "gradients_1/conv1/Conv2D_grad/tuple/group_deps": "conv1",
    "tower_0/gradients/tower_0/fc/xw_plus_b_grad/BiasAddGrad": "tower_0/fc",
    "ConstantFolding/gradients/conv1/Conv2D_grad/ShapeN-matshapes-1": "conv1",
    "gradients/Mean_grad/Prod": None,
    "gradients/rnn_grad/rnn_grad/body/_52/gradients/cell_matmul_grad/MatMul": "rnn",
    "gradient_tape/net/dense/MatMul_1": "net/dense",
    "gradient_tape/net/dense/MatMul/MatMul_1": "net/dense",
    "gradient_tape/net/stem/convolution/Conv2DBackpropFilter": "net/stem",
    "gradient_tape/net/add_1/Add/Sum": "net/add_1",
    "jit(step)/transpose(jvp(encoder))/dot_general": "encoder",
    "jit(step)/transpose(jvp(vmap(MLP)))/checkpoint/rematted_computation/Dense_0/add": "MLP/Dense_0",
    "jit(step)/transpose(jvp())/mul": "step",
}


@pytest.mark.parametrize(("layers", "is_backward"), [(FORWARD, False), (BACKWARD, True)])
def test_a_name_tells_its_layer_and_direction(layers, is_backward):
    query = "SELECT name, layer_of(name), is_backward(name) FROM (SELECT unnest(?) AS name)"
    found = rows(tfs.read(step((CPU, [op("a", "Add")]))), query, list(layers))
    assert found == [(name, layer, is_backward) for name, layer in layers.items()]


def test_a_layer_has_its_forward_and_backward_time():
    ran = [("fc/MatMul", 3), ("fc/Relu", 1), ("gradients/fc/MatMul_grad/MatMul", 8), ("fc/inner/Tanh", 6), ("loss", 2)]
    db = tfs.read(step((CPU, [op(name, "Op", 10 * at, us) for at, (name, us) in enumerate(ran)])))
    assert in_us(db, "SELECT layer, forward_ns, backward_ns, total_ns, calls, device_share FROM time_by_layer") == [
        ("fc", 4, 8, 12, 3, 0.6),
        ("fc/inner", 6, 0, 6, 1, 0.3),
        (None, 2, 0, 2, 1, 0.1),
    ]


def test_the_layers_of_resnet_add_up_and_each_gradient_meets_its_forward_op():
    db = tfs.read(DATA / "resnet50")
    assert value(db, "SELECT sum(total_ns) FROM time_by_layer") == value(db, "SELECT sum(dur_ns) FROM ops")
    assert not rows(db, "FROM time_by_layer WHERE backward_ns > 0 AND forward_ns = 0")
    convolutions = "SELECT count(*) FROM time_by_layer WHERE layer LIKE 'resnet50/%conv' AND backward_ns > 0"
    assert value(db, convolutions) == 53  # as many as the architecture has
