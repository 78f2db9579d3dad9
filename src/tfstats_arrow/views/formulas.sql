-- uses: shapes

-- The name of the formula that counts an op type's FLOPs, or NULL. Fused and oneDNN forms count as their product or
-- convolution.
CREATE MACRO shared_formula(op_type) AS (SELECT CASE
    WHEN base IN ('MatMul', 'BatchMatMul', 'SparseMatMul') THEN 'matmul'
    WHEN base = 'Einsum' THEN 'einsum'
    WHEN regexp_full_match(base, '(Conv|Conv[23]D|DepthwiseConv2dNative)(Backprop(Input|Filter))?') THEN base
    WHEN base = 'AddN' THEN 'sum'
    WHEN regexp_full_match(base, '(Not|Approximate)?Equal|(Less|Greater)(Equal)?') THEN 'comparison'
    WHEN regexp_full_match(base, 'Add|Sub|Mul(NoNan)?|(Real|Floor|Truncate)?Div(NoNan)?|(Floor|Truncate)?Mod|Pow'
        || '|Maximum|Minimum|SquaredDifference|Atan2|Xdivy|Xlogy|Xlog1py') THEN 'binary'
    WHEN regexp_full_match(base, 'BiasAdd|Neg|Abs|Sign|Square|Ceil|Floor|Round|Rint|Exp|Expm1|Log|Log1p|Erfc?'
        || '|(Sin|Cos|Tan|Asin|Acos|Atan)h?|(Sqrt|Rsqrt|Reciprocal|Inv|Tanh|Sigmoid|Relu6?|LeakyRelu|Elu|Selu'
        || '|Softplus|Softsign)(Grad)?') THEN 'unary'
END FROM (SELECT regexp_replace(op_type, '^_(Mkl|Zen)?(Native)?(PadWith)?(Fused)?|(V\d|WithBias)$', '', 'g') AS base));

-- The `family` in `flops` for a formula.
CREATE MACRO shared_family(formula) AS CASE
    WHEN formula IN ('matmul', 'einsum') THEN formula WHEN contains(formula, 'Conv') THEN 'convolution'
    WHEN formula IS NOT NULL THEN 'elementwise' END;

-- Whether an op multiplies matrices or convolves, with a formula here or without. JAX says so in the name.
CREATE MACRO shared_is_product(op_type, name) AS regexp_matches(op_type,
    'MatMul|Conv[23]D|Conv2d|Einsum|CudnnRNN(Backprop)?(V\d)?$|BlockLSTM|(LSTM|GRU)BlockCell|Xla(Dot|Conv)'
    || '|^gemm_fusion|^(Conv|dot|convolution)$') OR regexp_matches(name, '/(dot_general|conv_general_dilated)$');

-- The rows times the columns of a product, if its attrs or its shapes tell which way round the operands are.
CREATE MACRO _product_size(a, b, attrs) AS list_aggregate(list_transform([list_distinct([
    a[way[1] - 2] * b[-1 - way[2]] FOR way IN [[0, 0], [0, 1], [1, 0], [1, 1]]
    IF a[-1 - way[1]] = b[way[2] - 2] AND coalesce(attrs.flip_a::INT = way[1], true)
       AND coalesce(attrs.flip_b::INT = way[2], true)])], lambda sizes: if(len(sizes) = 1, sizes[1], NULL)), 'min');

-- How many places a filter takes along an axis of its input.
CREATE MACRO _places(image, taps, at_axis, attrs) AS 1 + (image[at_axis] - 1 + CASE attrs.padding
    WHEN 'SAME' THEN 0
    ELSE CASE attrs.padding WHEN 'VALID' THEN 0 ELSE attrs.pads[2 * at_axis - 1] + attrs.pads[2 * at_axis] END
         - (taps - 1) * coalesce(attrs.dilations[at_axis], 1) END) // nullif(attrs.strides[at_axis], 0);

-- The size of a letter's dimension in an einsum's operand, whose letters are `term`.
CREATE MACRO _letter_size(term, shape, letter) AS
    shape[if(contains(split_part(term, '...', 1), letter), strpos(term, letter), strpos(term, letter) - len(term) - 1)];

-- The dimensions of an einsum's operand that its `...` stands for.
CREATE MACRO _ellipsis(term, shape) AS
    if(contains(term, '...'), shape[strpos(term, '...') : len(shape) - len(split_part(term, '...', 2))], shape[1:0]);

CREATE MACRO _letters(term) AS list_distinct(regexp_extract_all(term, '[^.]'));

-- Adds `flops` and `accessed_bytes` to a table with the columns of `shared_graph_operands`.
CREATE MACRO shared_counted(described) AS TABLE
WITH parted AS (
    SELECT *, CASE WHEN formula = 'einsum' THEN regexp_extract(replace(equation, ' ', ''),
                   '^\(?([^,]*),([^,]*)->([^)]*)\)?$', ['a', 'b', 'result']) END AS terms,
           if(formula LIKE '%Filter', result, b) AS kernel, formula LIKE 'Depthwise%' AS is_depthwise,
           coalesce(attrs.channels_first, false)::INT AS shift
    FROM query_table(described)
),
sized AS (
    SELECT *, coalesce(shared_elements(result), try(CASE
        WHEN formula IN ('unary', 'sum') THEN shared_elements(a)
        WHEN formula IN ('binary', 'comparison') THEN shared_elements(shared_broadcast(a, b))
        WHEN formula = 'matmul' THEN shared_elements(shared_broadcast(a[:-3], b[:-3])) * _product_size(a, b, attrs)
        WHEN formula = 'einsum'
            THEN shared_elements(shared_broadcast(_ellipsis(terms.a, a), _ellipsis(terms.b, b))) * shared_elements([
            if(contains(terms.a, letter), _letter_size(terms.a, a, letter), _letter_size(terms.b, b, letter))
            FOR letter IN _letters(terms.result)])
        WHEN formula NOT LIKE '%Backprop%' AND len(a) = len(b) AND a[if(shift = 1, 2, -1)] % nullif(b[-2], 0) = 0
             AND attrs.strides IS NOT NULL AND attrs.padding IS NOT NULL
        THEN a[1] * b[-1] * if(is_depthwise, b[-2], 1)
             * shared_elements([_places(a, b[axis], axis + 1 + shift, attrs) FOR axis IN range(1, len(b) - 1)])
        END)) AS made
    FROM parted
)
SELECT * EXCLUDE (terms, kernel, is_depthwise, shift, made),
       try_cast(CASE
           WHEN formula IN ('unary', 'binary', 'comparison') THEN made
           WHEN formula = 'sum' THEN made * (inputs - 1)
           -- The depth of a product is the dimension of an operand that the result lacks.
           WHEN formula = 'matmul' THEN 2 * made * CASE
               WHEN result[-2] IN (a[-2], a[-1]) THEN a[-2]::DOUBLE + a[-1] - result[-2]
               WHEN result[-1] IN (b[-2], b[-1]) THEN b[-2]::DOUBLE + b[-1] - result[-1]
               WHEN result IS NULL
               THEN round(sqrt(shared_elements(a[-2:]) * shared_elements(b[-2:]) / nullif(try(_product_size(a, b, attrs)), 0))) END
           WHEN formula = 'einsum' THEN if(terms.a <> '' AND a IS NOT NULL, 2 * made, NULL) * shared_elements([
               _letter_size(terms.a, a, letter) FOR letter IN _letters(terms.a)
               IF contains(terms.b, letter) AND NOT contains(terms.result, letter)])
           -- A gradient does the work of the convolution whose result it is given.
           WHEN len(kernel) > 2 THEN 2 * if(formula LIKE '%Backprop%', shared_elements(c), made)
               * shared_elements(kernel[:-2 - is_depthwise::INT])
       END AS BIGINT) AS flops,
       try_cast(given * width + made * if(formula = 'comparison', 1, width) AS BIGINT) AS accessed_bytes
FROM sized;
