-- Whether a node is work of the backward pass, going by its name: under TensorFlow's `gradients/` or `gradient_tape/`,
-- or in JAX's `transpose(...)`. An optimizer's update is not.
-- @name: The node's name.
CREATE MACRO is_backward(name) AS
coalesce(regexp_matches(name, '(^|/)(gradients(_\d+)?|gradient_tape)/|(^|[/(])transpose\('), false);

-- The layer that a node works for, going by its name: the scope of its forward op, without the scopes that the framework
-- adds. `net/conv/Conv2D` and `gradient_tape/net/conv/Conv2D/Conv2DBackpropInput` both give `net/conv`. NULL at the
-- top level, and for an instruction that XLA added itself.
-- @name: The node's name.
CREATE MACRO layer_of(name) AS
CASE WHEN regexp_matches(name, '^(p?jit|pmap|xla_computation)\(|jvp\(') THEN _jax_layer(name)
     WHEN regexp_matches(name, '^(jit_|pmap_|a_inference_|cluster_\d)[^/]*/[^/]*$') THEN NULL
     ELSE coalesce(_without_op(_forward_name(name)), _loop_of(name)) END;

-- The name of a node's forward op, without the scopes of calls and control flow. A gradient's name holds the whole name
-- of its forward op, and a loop's body repeats the scopes around the loop.
CREATE MACRO _forward_name(name) AS
name.regexp_replace('^(.*/)?(gradients(_\d+)?|gradient_tape|(body|cond|then|else)/_\d+)/', '')
    .regexp_replace('_grad(_\d+)?/.*', '')
    .regexp_replace('(^|/)((ConstantFolding(Ctrl)?|Func|(Stateful)?PartitionedCall|replica|while|cond)(_\d+)?/)+', '\1', 'g');

-- A name without the op at its end. TensorFlow puts an op's helpers in a scope that is named after the op, as in
-- `dense/MatMul/ReadVariableOp`, and a variable's likewise, so everything from such a scope on is cut. `add` is such a
-- scope too, unless it is Keras's layer of that name.
CREATE MACRO _without_op(name) AS
nullif(name.regexp_replace('(dropout(_\d+)?)/dropout/', '\1/').regexp_replace(
    '(^|/)(('
    || '(Batch)?MatMul(V\d)?|Conv[23]D|DepthwiseConv2dNative|BiasAdd|FusedBatchNorm(V\d)?|(Max|Avg)Pool(3D)?|Einsum|Tensordot'
    || '|Add(N|V2)?|Sub|Mul|RealDiv|Pow|Maximum|Minimum|Square|Sqrt|Rsqrt|Exp|Log|Mean|Sum|Max|Relu6?|LeakyRelu|Gelu|Softmax'
    || '|Sigmoid|Tanh|Cast|Identity|Shape|Less|Reshape|Squeeze|ExpandDims|Pad|Tile|Slice|GatherV2|SelectV2'
    || '|ReadVariableOp|AssignMovingAvg|ArithmeticOptimizer|convolution|depthwise|separable_conv2d|Conv1D|einsum|matmul'
    || '|batchnorm|moments|mul|sub|truediv|div_no_nan|pow|concat|split|transpose|strided_slice|embedding_lookup'
    || '|random_uniform|stateless_dropout|(recurrent_)?kernel|bias(es)?|weights|gamma|beta'
    || '|moving_(mean|variance)|update(_[^/]*)?'
    || ')(_\d+)?/.*|add(_\d+)?/[^aA].*|[^/]*(/_\d+)?)$', ''), '');

-- The name that a user gave to a loop, for nodes of it that are in no scope of their own.
CREATE MACRO _loop_of(name) AS
nullif(regexp_extract(name, '([^/]+?)(_grad)?/(body|cond|enter|exit|merge|switch|next_iteration)/_\d+', 1)
       .regexp_replace('^(while|cond)(_\d+)?$', ''), '');

-- The layer of one of JAX's ops. JAX writes a transformation around the scope that follows it, and adds scopes for
-- control flow and for each jitted function. Those functions name the layer only where the user named no scope.
CREATE MACRO _jax_layer(name) AS
coalesce(_jax_scopes(name.regexp_replace('\b(p?jit|pmap|xla_computation)\([^()]*\)', '', 'g')), _jax_scopes(name));

CREATE MACRO _jax_scopes(name) AS
nullif(name.regexp_replace('\[.*', '').regexp_replace('\w+\(|\)', '', 'g').string_split('/')[:-2]
           .list_filter(lambda part: NOT regexp_full_match(part,
               '|main|while|body|cond|scan|branch_\d+_fun|closed_call|checkpoint|remat\w*|custom_[jv][vj]p_call\w*|shard_map|.*->.*'))
           .array_to_string('/'), '');
