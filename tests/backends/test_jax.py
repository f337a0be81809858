"""JAX's transformations."""

import exact
import numpy as np
import problems
import pytest
from backends import only
from exact import assert_accurate, assert_close
from processes import run_python

import sumsq

pytestmark = only("jax32")

Y, PRED, _ = problems.make(0, (4, 16, 3), np.float32, "normal", "good", offset=1e4)
TOTAL = exact.decompose(Y, PRED, axis=(0, 1))


def test_vmap_gives_results_and_states_a_leading_axis(xp):
    import jax

    each = exact.decompose(Y, PRED, axis=1)
    assert_accurate(xp.attributes(jax.vmap(sumsq.decompose)(Y, PRED)), each, xp.tolerance)
    states = jax.vmap(sumsq.moments)(Y, PRED)
    assert_accurate(xp.attributes(states.reduce().decompose()), TOTAL, xp.tolerance)


def test_vmap_of_large_inputs(xp):
    import jax

    y, pred = (np.tile(x[..., 0], 4096) for x in (Y, PRED))
    expected = exact.decompose(Y[..., 0], PRED[..., 0], axis=1)["fvu"]
    assert_close(jax.vmap(sumsq.fvu)(y, pred), expected, xp.tolerance)


def test_a_state_is_a_scan_carry(xp):
    import jax

    def step(state, batch):
        return state.merge(sumsq.moments(*batch)), None

    state, _ = jax.lax.scan(step, sumsq.Moments.empty_like(xp.asarray(Y[0])), (Y, PRED))
    assert_accurate(xp.attributes(state.decompose()), TOTAL, xp.tolerance)


def test_constants_that_jit_closes_over_lose_no_digits(xp):
    import jax

    state, y = xp.moments(Y[0], PRED[0]), xp.asarray(Y)

    @jax.jit
    def finish(pred):
        return state.merge(*(sumsq.moments(y[i], pred[i]) for i in (1, 2, 3))).decompose(
            baseline=1e4
        )

    expected = exact.decompose(Y, PRED, axis=(0, 1), baseline=1e4)
    assert_accurate(xp.attributes(finish(PRED)), expected, xp.tolerance)


def test_second_derivatives(xp):
    import jax

    y, pred = Y[0, :, 0], PRED[0, :, 0]
    hessian = jax.hessian(sumsq.fvu, 1)(y, pred)
    assert_close(hessian, 2 * np.eye(16) / exact.decompose(y, pred)["tss"], xp.tolerance)


def test_no_call_moves_data_or_changes_a_setting(xp):
    import jax

    y, pred = xp.asarray(Y[0]), xp.asarray(PRED[0])
    with jax.transfer_guard("disallow"), jax.checking_leaks():
        state = sumsq.Moments.empty_like(y).merge(sumsq.moments(y, pred, weights=y))
        results = state.decompose(baseline=3).to_dict() | {"r2": sumsq.r2(y, pred)}
    assert {x.dtype for x in results.values()} == {np.dtype(np.float32)}
    assert not jax.config.jax_enable_x64


def test_calls_run_where_rank_promotion_raises(xp):
    import jax

    y, pred, groups = xp.asarray(Y[0]), xp.asarray(PRED[0]), np.arange(16) % 2
    with jax.numpy_rank_promotion("raise"):
        fit = sumsq.ols(pred, y)
        results = [fit.predict(pred), fit.decomposition.r2, sumsq.anova(y, groups).f]
        results.append(jax.grad(lambda x: sumsq.ols(x, y).stderr.sum())(pred))
    assert all(np.isfinite(x).all() for x in results)


def test_a_traced_result_prints_without_its_values(xp):
    import jax

    printed = []
    jax.jit(lambda y, pred: printed.append(str(sumsq.decompose(y, pred))))(Y[0], PRED[0])
    assert printed[0].startswith("Decomposition(")


def test_second_derivatives_through_scan(xp):
    import jax

    y = xp.asarray(np.float32([1, 2, 3, 4]))

    def loss(factor):
        return jax.lax.scan(
            lambda total, p: (total + sumsq.fvu(y, factor * p), None), 0.0, y[None]
        )[0]

    assert_close(jax.hessian(loss)(1.5), 2 * 30 / 5, xp.tolerance)


def test_column_labels_are_not_leaves(xp):
    import jax

    frame = pytest.importorskip("pandas").DataFrame(Y[0], columns=["a", "b", "c"])
    found = jax.jit(lambda pred: sumsq.decompose(frame, pred))(PRED[0])
    assert found.labels == {"columns": ("a", "b", "c")}


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
@pytest.mark.slow
def test_sharded_arrays(xp, devices, axis_type):
    script = f"""
        import jax, numpy as np, sumsq
        from jax import P
        mesh = jax.make_mesh(({devices},), ("d",), axis_types=(jax.sharding.AxisType.{axis_type},))
        y = np.tile(np.float32([[1], [2], [3], [4]]) + 10_000, (96, 4))
        pred = y + np.tile(np.float32([[0], [0], [0], [1]]), (96, 4))

        def show(fvu):
            print(*np.asarray(fvu).flat)

        def streamed(a, b):
            step = lambda state, batch: (state.merge(sumsq.moments(*batch)), None)
            return jax.lax.scan(step, sumsq.Moments.empty_like(a), (a[None], b[None]))[0]

        for spec in (P(None, "d"), P("d")):
            a, b = jax.device_put((y, pred), jax.NamedSharding(mesh, spec))
            show(sumsq.fvu(a, b))
            show(sumsq.decompose(a, b, weights=a * 0 + 2, pooled=True).fvu)
            show(jax.jit(streamed)(a, b).decompose().fvu)
            show(jax.jit(jax.grad(lambda b, a: sumsq.fvu(a, b).sum()))(b, a).sum(0) / 2)
        each = lambda a, b: jax.tree.map(lambda x: x[None], streamed(a, b))
        states = jax.shard_map(each, mesh=mesh, in_specs=P("d"), out_specs=P("d"))(a, b)
        show(states.reduce().decompose().fvu)

        last = jax.device_put(y, jax.devices()[-1])
        assert sumsq.Moments.empty_like(last).decompose().n.device == last.device
        assert sumsq.fvu(last, pred).device == last.device
    """
    printed = run_python(script, JAX_NUM_CPU_DEVICES=str(devices), JAX_PLATFORMS="cpu").split()
    assert_close([float(x) for x in printed], np.full(30, 0.2), xp.tolerance)
