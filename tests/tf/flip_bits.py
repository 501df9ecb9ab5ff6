"""`python -m tests.tf.flip_bits FOLDER COUNT` damages a copy of a model, one bit at a time, then
loads it and calls it with zeros. It prints how many loads were refused, and fails if one of those
does not name a file."""

import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import tfptr
from tfptr import tf

folder, count = Path(sys.argv[1]), int(sys.argv[2])
with tf.load_saved_model(folder) as sound:
    called = "serving_default" if "serving_default" in sound.signatures else min(sound.signatures)
    specs = sound.signatures[called].inputs
inputs = {
    name: np.full([n or 1 for n in it.shape or ()], b"" if it.dtype == object else 0, it.dtype)
    for name, it in specs.items()
}
files = {
    path: path.read_bytes() for path in [folder / "saved_model.pb", *folder.glob("variables/*")]
}
bits = [(path, bit) for path, data in sorted(files.items()) for bit in range(8 * len(data))]

refused = 0
for path, bit in random.Random(0).sample(bits, count):
    print(f"bit {bit} of {path.name}", file=sys.stderr, flush=True)
    damaged = bytearray(files[path])
    damaged[bit // 8] ^= 1 << bit % 8
    path.write_bytes(damaged)
    try:
        model = tf.load_saved_model(folder)
    except tfptr.Error as error:
        assert str(path).partition(".data-")[0].removesuffix(".index") in str(error), error
        refused += 1
    else:
        with model, suppress(tfptr.Error):
            model.signatures[called](inputs)
    path.write_bytes(files[path])
print(refused)
