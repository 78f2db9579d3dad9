"""Records the files of this folder with Keras 3, and in `expected.json` what Keras says that they hold.

Run it with a Python that has TensorFlow: python data/keras/record.py [FOLDER]
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers, optimizers


def mixed():
    """A nested model, a layer that is used twice, a frozen one, and options that remove a weight."""
    tokens = keras.Input((4,), dtype="int32")
    shared = layers.Dense(3, name="shared")
    x = layers.Embedding(5, 3, name="words")(tokens)
    x = layers.Conv1D(3, 2, use_bias=False, name="window")(x)
    x = layers.BatchNormalization(name="norm")(x)
    x = layers.BatchNormalization(scale=False, name="unscaled")(x)
    x = layers.Dense(3, trainable=False, name="frozen")(shared(x))
    x = keras.Sequential([layers.Dense(2, name="down"), layers.Dense(3, name="up")], name="tower")(x)
    return keras.Model(tokens, layers.Dense(1, name="head")(shared(x))), optimizers.Adam()


def sequences():
    """Layers that keep their weights in other layers."""
    x = steps = keras.Input((4, 3))
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True, name="memory"), name="both")(x)
    x = layers.MultiHeadAttention(2, 2, name="attend")(x, x)
    x = layers.LayerNormalization(name="norm")(x)
    x = layers.TimeDistributed(layers.Dense(2, name="each"), name="spread")(x)
    x = layers.GRU(1, return_sequences=True, dropout=0.1, name="gate")(x)
    return keras.Model(steps, x), optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 9), momentum=0.9)


def narrow():
    x = image = keras.Input((4, 4, 2))
    x = layers.SeparableConv2D(2, 2, dtype="bfloat16", name="separable")(x)
    x = layers.PReLU(dtype="float16", name="leak")(x)
    return keras.Model(image, layers.Dense(1, dtype="bfloat16", name="head")(x)), None


class Scale(layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape=shape[-1:], name="factor")

    def call(self, x):
        return x * self.factor


class Custom(keras.Model):
    """Its layers are attributes, whose names say nothing of their classes."""

    def __init__(self, **options):
        super().__init__(**options)
        self.stem = layers.Dense(3, name="first")
        self.blocks = [layers.BatchNormalization(name="norm"), Scale(name="scale")]
        self.answer = layers.Dense(1, name="last")

    def call(self, x):
        return self.answer(self.blocks[1](self.blocks[0](self.stem(x))))


def custom():
    model = Custom(name="custom")
    model(np.ones((2, 3), "float32"))
    return model, optimizers.RMSprop()


def twice():
    """Keras saves some of these again: a layer that two models share, a wrapped kernel, and a wrapped optimiser."""
    shared, inside, outside = layers.Dense(2, name="shared"), keras.Input((2,)), keras.Input((2,))
    inner = keras.Model(inside, layers.Dense(2, name="own")(shared(inside)), name="inner")
    x = layers.SpectralNormalization(layers.Dense(1, name="head"), name="spectral")(inner(shared(outside)))
    return keras.Model(outside, x), keras.mixed_precision.LossScaleOptimizer(optimizers.SGD(momentum=0.9))


def trained(model, optimizer):
    """Afterwards no two weights are equal, so that a wrong label shows."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.uniform(0.1, 1, weight.shape))
    if optimizer:
        x = random.uniform(0, 4, (2, *model.input_shape[1:]) if hasattr(model, "input") else (2, 3))
        model.compile(optimizer, "mse", metrics=["mae"])
        model.train_on_batch(x, np.ones(model(x).shape))
    return model


class Tied(layers.Layer):
    """A layer that uses another's kernel."""

    def __init__(self, kernel):
        super().__init__(name="head")
        self.kernel = kernel

    def call(self, x):
        return x @ self.kernel

    def get_config(self):
        return {}


def save_tied(folder):
    x, first = keras.Input((4,)), layers.Dense(4, name="first")
    hidden = first(x)
    model = keras.Model(x, Tied(first.kernel)(hidden))
    assert model.count_params() == 20
    model.save(folder / "tied.h5")
    model.save_weights(folder / "tied.weights.h5")


def save_own_optimiser(folder):
    """Neither the optimiser's name nor its attribute says what it is."""
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4)])
    model.trainer = optimizers.Adam(name="yogi")
    model.trainer.build(model.trainable_variables)
    assert model.count_params() == 16
    model.save_weights(folder / "own_optimiser.weights.h5")


def described(variables):
    return [
        {"path": each.path, "dtype": each.dtype, "values": np.array(each.numpy(), "float64").tolist()}
        for each in variables
    ]


def main(folder):
    keras.utils.set_random_seed(0)
    models = {make.__name__: trained(*make()) for make in (mixed, sequences, narrow, custom, twice)}
    for name in ("mixed", "sequences", "narrow", "twice"):
        models[name].save(folder / f"{name}.keras")
    models["custom"].save_weights(folder / "custom.weights.h5")
    models["mixed"].save_weights(folder / "mixed.weights.h5")
    models["mixed"].save_weights(folder / "sharded.weights.json", max_shard_size=350 / 2**30)
    models["mixed"].save(folder / "legacy.h5")
    models["twice"].save(folder / "twice.h5")
    save_own_optimiser(folder)
    save_tied(folder)
    expected = {
        name: {
            "parameters": model.count_params(),
            "weights": described(model.weights),
            "optimizer": described(model.optimizer.variables if model.compiled else []),
        }
        for name, model in models.items()
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
