"""Score 100 million predictions that are never in memory together. Needs the `dask` extra."""

import dask.array
from dask.diagnostics import ProgressBar

import sumsq

rng = dask.array.random.default_rng(0)
y = 1e9 + rng.standard_normal(100_000_000, chunks=2_000_000)
pred = y + 0.5 * rng.standard_normal(y.shape, chunks=y.chunks)

result = sumsq.decompose(y, pred)  # lazy: nothing has been read yet
with ProgressBar():
    (result,) = dask.compute(result)  # one pass for all of its attributes
print(result)
