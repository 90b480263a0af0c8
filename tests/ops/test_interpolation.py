import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tf_ops

random = np.random.default_rng(0)
FEATURES = random.normal(size=(2, 5, 4))
INDICES = random.integers(0, 5, (2, 7, 3), np.int32)
WEIGHTS = random.dirichlet([1, 1, 1], (2, 7))


@pytest.mark.parametrize("xla", [False, True])
def test_interpolation_is_the_weighted_sum_of_three_rows(xla):
    expected = np.einsum("bmkc,bmk->bmc", FEATURES[np.arange(2)[:, None, None], INDICES], WEIGHTS)
    assert_allclose(tf.function(tf_ops.three_interpolate, jit_compile=xla)(FEATURES, INDICES, WEIGHTS), expected)


@pytest.mark.parametrize("xla", [False, True])
def test_the_gradient_passes_a_numerical_check(xla):
    blend = tf.function(lambda features, weights: tf_ops.three_interpolate(features, INDICES, weights), jit_compile=xla)
    for analytic, numerical in zip(*tf.test.compute_gradient(blend, [FEATURES, WEIGHTS]), strict=True):
        assert_allclose(analytic, numerical, atol=1e-9)


def test_the_result_has_the_dtype_of_the_features():
    assert tf_ops.three_interpolate(tf.cast(FEATURES, tf.bfloat16), INDICES, np.float32(WEIGHTS)).dtype == tf.bfloat16


def test_weights_must_match_the_indices():
    with pytest.raises(ValueError, match="weights must have shape"):
        tf_ops.three_interpolate(FEATURES, INDICES, WEIGHTS[:, :1])
