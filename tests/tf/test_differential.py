"""Each model gives what stock TensorFlow gave for it, bit for bit, wherever it runs."""

import pickle

import numpy as np
import pytest

from tfptr import tf

MODELS = "main defaults cnn text transformer towers arithmetic examples hub".split()


def assert_same(found, expected):
    if isinstance(expected, tuple):
        assert type(found) is (tf.SparseTensor if len(expected) == 3 else tf.RaggedTensor)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert type(found) is np.ndarray
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("threads", [None, -1, 0])
@pytest.mark.parametrize("name", MODELS)
def test_results_equal_stock_tensorflow(models, name, threads):
    cases = pickle.loads((models / "expected.pickle").read_bytes())[name]
    with tf.load_saved_model(models / name, inter_op_threads=threads) as model:
        for signature, inputs, expected in cases:
            for _ in range(3):  # by default, these go to both places
                if isinstance(expected, str):
                    with pytest.raises(getattr(tf, expected)):
                        model.signatures[signature](**inputs)
                    continue
                outputs = model.signatures[signature](**inputs)
                assert outputs.keys() == expected.keys()
                for key, output in outputs.items():
                    assert_same(output, expected[key])


def test_most_cases_are_answers_and_not_errors(models):
    expected = pickle.loads((models / "expected.pickle").read_bytes())
    assert sorted(expected) == sorted(MODELS)
    for cases in expected.values():
        assert 2 * sum(isinstance(answer, dict) for *_, answer in cases) > len(cases)
