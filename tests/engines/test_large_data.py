"""Dask arrays, a real cluster, and files that are mapped into memory."""

import json
import tracemalloc

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_accurate, assert_close
from processes import run_python

import sumsq

Y, PRED, _ = problems.make(0, (40, 3), np.float32, "normal", "good", offset=1e4)
on_dask = only("dask")


@on_dask
def test_results_are_lazy_and_each_chunk_is_read_once(xp, capsys):
    import dask.array

    reads = []

    def read(block):
        reads.append(block.shape)
        return block

    y = dask.array.from_array(Y, (10, 3)).map_blocks(read, meta=Y[:0])
    found = sumsq.decompose(y, y + 1, pooled=True)
    assert (repr(found), found._repr_html_()) == ("Decomposition(...)", None)
    assert not reads
    print(found)
    assert reads == [(10, 3)] * 4
    assert capsys.readouterr().out == f"{sumsq.decompose(Y, Y + 1, pooled=True)}\n"


@on_dask
def test_unequal_and_empty_chunks_in_a_deep_tree(xp):
    import dask.array

    y = dask.array.from_array(Y, ((0, 7, 0, *[1] * 30, 3), (2, 1)))
    pred, weights = dask.array.from_array(PRED, (9, 3)), np.arange(40.0)
    found = xp.attributes(sumsq.decompose(y, pred, weights=weights))
    assert_accurate(found, exact.decompose(Y, PRED, weights=weights[:, None]), 1e-12)


@on_dask
def test_unknown_chunks(xp):
    import dask.array

    keep = (np.arange(40) > 12) & (np.arange(40) % 3 > 0)
    arrays = [dask.array.from_array(x, 10) for x in (Y, PRED, np.arange(40.0))]
    y, pred, weights = (x[dask.array.from_array(keep, 10)] for x in arrays)
    found = xp.attributes(sumsq.decompose(y, pred, weights=weights))
    expected = exact.decompose(Y, PRED, weights=(np.arange(40.0) * keep)[:, None])
    assert_accurate(found, expected, 1e-12)

    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        sumsq.fvu(y, PRED[keep])
    one_per_chunk = arrays[2][dask.array.arange(40, chunks=10) % 10 == 0]
    with pytest.raises(ValueError, match="filter both"):
        sumsq.fvu(y, pred, weights=one_per_chunk).compute()


@on_dask
def test_masked_chunks(xp):
    import dask.array

    y = np.ma.masked_greater(Y, 1e4 + 1)
    for target in (y, dask.array.from_array(y, 10)):
        found = xp.attributes(sumsq.decompose(target, dask.array.from_array(PRED, 10)))
        assert_accurate(found, exact.decompose(Y, PRED, where=~y.mask), 1e-12)


@on_dask
@pytest.mark.slow
def test_a_cluster_with_too_little_memory_that_loses_a_worker(xp, tmp_path):
    """4.8 GB on two workers of 600 MB. In the second run, one chunk kills its worker, once."""
    pytest.importorskip("distributed")
    script = f"""
        import json, logging, os, dask, dask.array as da, distributed, numpy as np, sumsq

        def chunk(fatal, block_id=None):
            if block_id == (fatal,) and not os.path.exists({str(tmp_path / "killed")!r}):
                open({str(tmp_path / "killed")!r}, "x").close()
                os._exit(1)
            return np.tile([1.0, 2.0, 3.0, 4.0], 500_000) + 1e9 + block_id[0]

        with distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="600MB", host="127.0.0.1",
            dashboard_address=None, local_directory={str(tmp_path)!r}, silence_logs=logging.FATAL,
        ) as cluster, distributed.Client(cluster):
            for fatal in (None, 90):
                y = da.map_blocks(chunk, fatal, chunks=((2_000_000,) * 150,), meta=np.empty(0))
                (found,) = dask.compute(sumsq.decompose(y, y + 1))
                print(json.dumps({{k: float(x) for k, x in found.to_dict().items()}}))
    """
    undisturbed, disturbed = map(json.loads, run_python(script).splitlines())
    assert (tmp_path / "killed").exists()
    assert disturbed == undisturbed
    assert undisturbed["n"] == 3e8
    assert_close(undisturbed["fvu"], 1 / (1.25 + (150**2 - 1) / 12), 1e-12)


@only("numpy-blocks", "llvm")
@pytest.mark.parametrize("grouped", [False, True])
def test_a_memory_map_is_read_in_bounded_memory(xp, tmp_path, grouped):
    np.tile(np.float32([1, 2, 3, 4]), 5_000_001).tofile(tmp_path / "y")
    mapped = np.memmap(tmp_path / "y", np.float32, "r")
    options = {"groups": np.zeros(20_000_000, np.int8), "num_groups": 1} if grouped else {}
    xp.invoke(sumsq.fvu, mapped[:-4], mapped[1:-3], **options)  # compiles
    tracemalloc.start()
    fvu = xp.invoke(sumsq.fvu, mapped[:-4], mapped[1:-3], **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(fvu.item(), 12 / 5, 1e-12)
    assert peak < mapped.nbytes / 3


@on_dask
@pytest.mark.parametrize("chunks", [((15, 25), (0, 1)), ((1, 0), (2, 1)), ((0, 1), (3,))], ids=str)
@pytest.mark.parametrize("grouped", [False, True])
def test_an_empty_chunk_on_an_axis_of_length_one(xp, chunks, grouped):
    import dask.array

    y, pred = (x[: sum(chunks[0]), : sum(chunks[1])] for x in (Y, PRED))
    options = {"groups": np.zeros(len(y), int), "num_groups": 1} if grouped else {}
    found = sumsq.decompose(*[dask.array.from_array(x, chunks) for x in (y, pred)], **options)
    assert_close(xp.to_numpy(found.rss).ravel(), exact.decompose(y, pred)["rss"], 1e-12)
