"""What a caller does to an attribute stays with the caller."""

import contextlib

import exact
import numpy as np
from exact import assert_accurate

import sumsq

Y, PRED = np.float32([[1, 3], [2, 5], [4, 4], [8, 9]]), np.float32([[2, 3], [2, 6], [5, 3], [7, 9]])


def test_changing_an_attribute_leaves_the_decomposition_alone(xp):
    d = xp.call(sumsq.decompose, Y, PRED)
    for x in (*d.to_dict().values(), d.adjusted_r2(1)):
        with contextlib.suppress(TypeError):  # JAX arrays cannot be written to
            x[0] = -7.0
    assert_accurate(xp.attributes(d), exact.decompose(Y, PRED), xp.tolerance)
