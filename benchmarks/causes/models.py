"""The models. Each maps a batch to rows of WIDTH features, to which the program adds a linear head."""

from benchmarks.causes.draft import Draft, block, nest

VECTORS = "rng.standard_normal((POOL, BATCH, WIDTH), 'float32')"
IMAGES = "rng.standard_normal((POOL, BATCH, 16, 16, 8), 'float32')"
SEQUENCES = "rng.standard_normal((POOL, BATCH, LENGTH, WIDTH), 'float32')"
TOKENS = "rng.integers(0, VOCABULARY, (POOL, BATCH, LENGTH), 'int32')"
INPUTS = {"mlp": VECTORS, "cnn": IMAGES, "transformer": SEQUENCES, "rnn": SEQUENCES, "embedding": TOKENS}
FROM_DATASET = "dataset, steps_per_epoch=steps, shuffle=False"

SIZES = {
    "mlp": {"BATCH": (768, 1024), "WIDTH": (512, 576, 640), "DEPTH": (3, 4)},
    "cnn": {"BATCH": (16, 24), "CHANNELS": (48, 64), "WIDTH": (128, 256), "DEPTH": (2, 3)},
    "transformer": {"BATCH": (16, 20), "LENGTH": (24, 32), "WIDTH": (320, 384), "DEPTH": (1,)},
    "rnn": {"BATCH": (160, 192), "LENGTH": (5, 6), "WIDTH": (512, 576)},
    "embedding": {"BATCH": (24, 32), "LENGTH": (28, 32), "VOCABULARY": (300, 500), "WIDTH": (576, 640), "DEPTH": (3,)},
    "deep": {"BATCH": (16, 32, 64), "WIDTH": (32, 48, 64), "DEPTH": (6, 8, 12), "CLASSES": (10, 16)},
    "tiny": {"WIDTH": (8, 16), "DEPTH": (1, 2), "CLASSES": (3, 10)},
}

# For plain JAX, the shapes of the weights and the forward pass. ACT stands for the activation.
DENSE = "for i in range(DEPTH):\n    x = ACT(x @ model[f'dense{i}'])"
DENSE_SHAPES = "{f'dense{i}': (WIDTH, WIDTH) for i in range(DEPTH)}"
JAX = {
    "mlp": (DENSE_SHAPES, DENSE),
    "embedding": (DENSE_SHAPES + " | {'table': (VOCABULARY, WIDTH)}", "x = model['table'][x.ravel()]\n" + DENSE),
    "cnn": (
        "{f'conv{i}': (3, 3, CHANNELS if i else 8, CHANNELS) for i in range(DEPTH + 1)} | {'out': (CHANNELS, WIDTH)}",
        """
        layout = ('NHWC', 'HWIO', 'NHWC')
        for i in range(DEPTH + 1):
            x = jax.lax.conv_general_dilated(x, model[f'conv{i}'], (1, 1), 'SAME', dimension_numbers=layout)
            x = ACT(x)
        x = x.mean((1, 2)) @ model['out']
        """,
    ),
    "transformer": (
        "{f'{name}{i}': (a * WIDTH, b * WIDTH) for i in range(DEPTH) for name, a, b in "
        "[('qkv', 1, 3), ('up', 1, 4), ('down', 4, 1)]}",
        """
        for i in range(DEPTH):
            q, k, v = jnp.split(x @ model[f'qkv{i}'], 3, axis=-1)
            attention = jax.nn.softmax(jnp.einsum('btd,bsd->bts', q, k) / WIDTH**0.5)
            x = jax.nn.standardize(x + attention @ v)
            wide = ACT(x @ model[f'up{i}'])
            x = x + wide @ model[f'down{i}']
        """,
    ),
    "rnn": (
        "{'in': (WIDTH, WIDTH), 'recurrent': (WIDTH, WIDTH), 'out': (WIDTH, WIDTH)}",
        """
        def cell(state, token):
            state = jnp.tanh(token + state @ model['recurrent'])
            return state, state

        _, states = jax.lax.scan(cell, jnp.zeros((len(x), WIDTH)), (x @ model['in']).swapaxes(0, 1))
        x = ACT(states.swapaxes(0, 1) @ model['out'])
        """,
    ),
}

# For Flax NNX, the constructor and the forward pass.
LINEARS = "self.layers = nnx.List([nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(DEPTH)])"
LAYERS = "for layer in self.layers:\n    x = ACT(layer(x))"
NNX = {
    "mlp": (LINEARS, LAYERS),
    "embedding": ("self.embed = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)\n" + LINEARS, "x = self.embed(x)\n" + LAYERS),
    "cnn": (
        """
        inputs = [8] + [CHANNELS] * DEPTH
        self.layers = nnx.List([nnx.Conv(channels, CHANNELS, (3, 3), rngs=rngs) for channels in inputs])
        self.out = nnx.Linear(CHANNELS, WIDTH, rngs=rngs)
        """,
        LAYERS + "\nx = self.out(x.mean((1, 2)))",
    ),
    "transformer": (
        """
        self.attention = nnx.MultiHeadAttention(4, WIDTH, decode=False, rngs=rngs)
        self.norm = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.up = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.down = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)
        """,
        "x = self.norm(x + self.attention(x))\nx = x + self.down(ACT(self.up(x)))",
    ),
}

KERAS_DENSE = "for _ in range(DEPTH):\n    x = keras.layers.Dense(WIDTH, 'ACT')(x)"
KERAS = {
    "mlp": KERAS_DENSE,
    "embedding": "x = keras.layers.Embedding(VOCABULARY, WIDTH)(x)\n" + KERAS_DENSE,
    "cnn": """
        for _ in range(DEPTH + 1):
            x = keras.layers.Conv2D(CHANNELS, 3, padding='same', activation='ACT')(x)
        x = keras.layers.Dense(WIDTH)(keras.layers.GlobalAveragePooling2D()(x))
        """,
    "transformer": """
        x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(4, WIDTH // 4)(x, x))
        x = x + keras.layers.Dense(WIDTH)(keras.layers.Dense(4 * WIDTH, 'ACT')(x))
        """,
    "rnn": "x = keras.layers.Dense(WIDTH, 'ACT')(keras.layers.SimpleRNN(WIDTH, return_sequences=True)(x))",
}
MODELS = {"jax": JAX, "nnx": NNX, "keras_tf": KERAS, "keras_jax": KERAS}


def constants(draft: Draft) -> str:
    choices = {"CLASSES": (64, 100, 128), "POOL": (2, 3, 4)}
    choices |= SIZES[draft.model if draft.scale == "full" else draft.scale]
    sizes = {name: draft.rng.choice(values) for name, values in choices.items()} | draft.sizes
    return block(*(f"{name} = {value}" for name, value in sizes.items()))


def data(draft: Draft) -> str:
    """Write a small pool of batches, which the program goes round."""
    labels = "(POOL, BATCH)" if draft.model in ("mlp", "cnn") else "(POOL, BATCH, LENGTH)"
    return block(
        f"rng = np.random.default_rng({draft.rng.randrange(100)})",
        f"INPUTS = {INPUTS[draft.model]}",
        f"LABELS = rng.integers(0, CLASSES, {labels}, 'int32')",
    )


def dataset(name: str, stages: str = "") -> str:
    """Write a tf.data pipeline over the pool.

    Autotuning is off, as the end of `fit` now and then waits a second for its thread, which no seed has planted.
    """
    return block(
        "manual = tf.data.Options()",
        "manual.autotune.enabled = False",
        f"{name} = tf.data.Dataset.from_tensor_slices((INPUTS, LABELS)).with_options(manual).repeat(){stages}",
    )


def network(draft: Draft) -> tuple[str, str]:
    """Return the model's definition, and the statements that make `model` of it."""
    source, activation = MODELS[draft.framework][draft.model], draft.rng.choice(["relu", "relu", "tanh", "silu"])
    forward, rows = draft.names["forward"], "return x.reshape(-1, WIDTH)"
    if draft.keras:
        inputs = "x = inputs = keras.Input(INPUTS.shape[2:], dtype=INPUTS.dtype.name)"
        head = "return keras.Model(inputs, keras.layers.Dense(CLASSES)(x))"
        definition = nest(f"def {forward}():", inputs, source, draft.slots.get("layer", ""), head)
        return definition.replace("ACT", activation), f"model = {forward}()"
    if draft.framework == "nnx":
        head = "self.head = nnx.Param(rng.standard_normal((WIDTH, CLASSES), 'float32') * jnp.float32(0.02))"
        methods = nest("def __init__(self, rngs):", source[0], head), nest("def __call__(self, x):", source[1], rows)
        definition = nest(f"class {draft.names['class']}(nnx.Module):", "\n\n".join(methods))
        made = f"model = {draft.names['class']}(nnx.Rngs(0))"
    else:
        definition = nest(f"def {forward}(model, x):", source[1], rows)
        made = block(
            f"SHAPES = {source[0]} | {{'head': (WIDTH, CLASSES)}}",
            "model = {key: jnp.asarray(0.03 * rng.standard_normal(size, 'float32')) for key, size in SHAPES.items()}",
        )
    return definition.replace("ACT", f"jax.nn.{activation}"), made
