"""Keras models of the usual kinds, with random weights, for the tests and the benchmarks."""

import tensorflow as tf

layers = tf.keras.layers


def cnn(size=96, width=32):
    image = x = tf.keras.Input([size, size, 3])
    for filters in width, 2 * width, 4 * width:
        x = layers.Conv2D(filters, 3, strides=2, padding="same")(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
        x = x + layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
    x = layers.GlobalAveragePooling2D()(x)
    return tf.keras.Model(image, layers.Dense(10, activation="softmax")(x))


def transformer(length=64, width=128, blocks=2):
    ids = tf.keras.Input([length], dtype="int32")
    x = layers.Embedding(1000, width)(ids)
    for _ in range(blocks):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, width // 4)(x, x))
        hidden = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return tf.keras.Model(ids, layers.Dense(2)(layers.GlobalAveragePooling1D()(x)))


def towers(width=256, depth=4, count=8):
    """Branches that do not depend on each other, as in a recommender."""
    features, tops = tf.keras.Input([width]), []
    for _ in range(count):
        x = features
        for _ in range(depth):
            x = layers.Dense(width, activation="tanh")(x)
        tops.append(x)
    return tf.keras.Model(features, layers.Dense(1)(layers.Concatenate()(tops)))


def export(model, folder):
    """As a SavedModel whose one signature takes `x` and gives `y`."""
    archive = tf.keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, "x")
    archive.add_endpoint("serving_default", lambda x: {"y": model(x)}, input_signature=[spec])
    archive.write_out(str(folder), verbose=False)
