"""One answer however the samples are spread over devices and processes."""

import json
import socket
import textwrap
from concurrent.futures import ThreadPoolExecutor

import exact
import numpy as np
import problems
import pytest
from exact import assert_accurate
from processes import run_python

Y, PRED, _ = problems.make(0, (64, 3), np.float32, "normal", "good", offset=1e4)
DATA = f"import json, numpy as np, sumsq; y, pred = np.float32({[Y.tolist(), PRED.tolist()]})"


def assert_lines(printed, count, expected, tolerance):
    lines = printed.splitlines()
    assert len(lines) == count
    for line in lines:
        assert_accurate({k: np.array(x) for k, x in json.loads(line).items()}, expected, tolerance)


@pytest.mark.backend("jax")
@pytest.mark.slow
def test_eight_jax_devices_one_without_a_valid_sample():
    script = f"""
        {DATA}
        import re, jax, sumsq.jax
        from jax import P
        where = np.arange(64) >= 11
        y[~where] = np.nan

        def score(y, pred, where):
            return sumsq.jax.all_reduce(sumsq.moments(y, pred, where=where), "d")

        def show(state):
            print(json.dumps({{k: x.tolist() for k, x in state.decompose().to_dict().items()}}))

        for mapped in (jax.pmap(score, "d"), jax.vmap(score, axis_name="d")):
            states = mapped(y.reshape(8, 8, 3), pred.reshape(8, 8, 3), where.reshape(8, 8))
            for device in (0, 7):
                show(jax.tree.map(lambda x: jax.numpy.asarray(np.asarray(x)[device]), states))

        mesh = jax.make_mesh((8,), ("d",))
        arrays = jax.device_put((y, pred, where), jax.NamedSharding(mesh, P("d")))
        mapped = jax.shard_map(score, mesh=mesh, in_specs=P("d"), out_specs=P())
        plain = lambda y, pred, where: sumsq.moments(y, pred, where=where)
        for function in map(jax.jit, (mapped, plain)):
            show(function(*arrays))
            text = function.lower(*arrays).compile().as_text()
            moved = re.findall(r"= (.*?) (all-\\S+|collective-\\S+)\\(", text)
            assert moved and {{kind for _, kind in moved}} == {{"all-reduce"}}, moved
            assert not any(re.search(r"\\[(8|64)(,3)?]", shape) for shape, _ in moved), moved
    """
    printed = run_python(script, JAX_NUM_CPU_DEVICES="8", JAX_PLATFORMS="cpu")
    assert_lines(printed, 6, exact.decompose(Y[11:], PRED[11:]), 1e-5)


def on_two_ranks(folder, body):
    """What each of two processes prints, over gloo on the loopback interface."""
    store, loopback = (folder / "store").as_uri(), socket.if_indextoname(1)

    def run(rank):
        script = f"""
            {DATA}
            import datetime, torch
            rank, timeout = {rank}, datetime.timedelta(seconds=100)
            torch.distributed.init_process_group("gloo", {store!r}, timeout, 2, rank)
            y, pred = torch.from_numpy(y), torch.from_numpy(pred).requires_grad_()
            shard = slice(5, None) if rank else slice(5)
            exec({textwrap.dedent(body)!r})
            __import__("time").sleep(0.5)  # old gloo deadlocks if it is still freeing tensors
            torch.distributed.destroy_process_group()
        """
        return run_python(script, GLOO_SOCKET_IFNAME=loopback)

    with ThreadPoolExecutor(2) as ranks:
        first, second = ranks.map(run, range(2))
    assert first == second
    return first


@pytest.mark.backend("torch")
def test_two_pytorch_processes(tmp_path):
    """With unequal shards, and then with one rank empty."""
    body = """
        import sumsq.torch
        alone = sumsq.moments(y, pred) if rank else sumsq.Moments.empty_like(y)
        for state in (sumsq.moments(y[shard], pred[shard]), alone):
            found = sumsq.torch.all_reduce(state).decompose().to_dict()
            assert not found["fvu"].requires_grad
            print(json.dumps({k: x.tolist() for k, x in found.items()}))
    """
    assert_lines(on_two_ranks(tmp_path, body), 2, exact.decompose(Y, PRED), 1e-12)


@pytest.mark.backend("torch")
@pytest.mark.slow
def test_a_metric_in_two_processes(tmp_path):
    """With unequal shards, synchronised at each step; then with one rank empty, and with both."""
    pytest.importorskip("torchmetrics")
    pytest.importorskip("pandas")
    body = """
        from sumsq.torchmetrics import FVU
        metric = FVU(dist_sync_on_step=True)
        scores = [metric(pred[shard], y[shard]), metric.compute()]
        metric.reset()
        if rank:
            metric.update(pred, y)
        scores.append(metric.compute())
        print(json.dumps([score.tolist() for score in scores]))
        assert FVU().compute().isnan()

        import pandas, pytest
        frame = pandas.DataFrame(y.numpy(), columns=list("abc" if rank else "bac"))
        metric.reset()
        metric.update(frame, frame)
        with pytest.raises(ValueError, match="columns"):
            metric.compute()
    """
    found = json.loads(on_two_ranks(tmp_path, body))
    exact.assert_close(found, [exact.decompose(Y, PRED)["fvu"]] * 3, 1e-12)
