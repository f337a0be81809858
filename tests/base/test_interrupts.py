"""No interrupt, wherever it lands, crashes the process or spoils a later call."""

import signal

import pytest
from backends import only
from processes import run_python

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer signal")

PREAMBLE = """
        import faulthandler, random, signal, sys, time, numpy as np
        faulthandler.dump_traceback_later(100, exit=True)  # a deadlock fails, with its stacks
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: None  # one may land in a finaliser

        def interrupted(call, seconds):
            try:
                signal.setitimer(signal.ITIMER_REAL, seconds)
                call()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                return True
            return False
"""


@only("numpy-blocks", "llvm")
@pytest.mark.parametrize("options", ["{}", "dict(groups=np.arange(len(y)) % 3, num_groups=3)"])
def test_during_a_large_call_whose_arrays_are_then_freed(xp, options):
    script = f"""
        if {xp.family != "llvm"}:
            sys.modules["llvmlite"] = None
        import sumsq
        y = np.tile([1.0, 2, 3, 4], 1_200_000)
        options, count = {options}, 0
        for _ in range(2):
            start = time.perf_counter()
            sumsq.fvu(y, y, **options)
            seconds = time.perf_counter() - start
        for _ in range({150 if xp.family == "llvm" else 20}):
            pred = y + 1
            delay = seconds * random.uniform(0.01, 1.05)
            count += interrupted(lambda: sumsq.fvu(y, pred, **options), delay)
            del pred
        print(count, np.max(sumsq.fvu(y, y + 1, **options)))
    """
    count, fvu = run_python(PREAMBLE + script, OMP_NUM_THREADS="3").split()
    assert int(count) > 0
    assert float(fvu) == pytest.approx(0.8, 1e-12)


@pytest.mark.backend("llvm")
def test_again_and_again_during_the_first_calls():
    """Each attempt runs a little longer, and so the interrupts sweep the imports and compilers."""
    script = """
        import sumsq
        y, count = np.tile([1.0, 2, 3, 4], 250_000), 0
        calls = [
            lambda: sumsq.fvu(y, y + 1),
            lambda: sumsq.anova(y, y > 2).p_value,
            lambda: sumsq.ols(y, 2 * y).coef[0],
        ]
        for call in calls:
            seconds = 1e-4
            while interrupted(call, seconds):
                seconds, count = seconds * 1.1, count + 1
        print(count, *[call() for call in calls])
    """
    count, *found = map(float, run_python(PREAMBLE + script).split())
    assert count > 30
    assert found == pytest.approx([0.8, 0, 2], 1e-12)


def test_at_every_line_of_the_thread_pool():
    script = """
        import sys, time
        from sumsq._base import threads

        def slowly(job):
            time.sleep(1e-4)
            return 2 * job

        def stop_at(step):
            def trace(frame, event, argument):
                nonlocal step
                if (step := step - 1) == 0:
                    raise KeyboardInterrupt
                return trace
            return trace

        for step in range(1, 1000):
            try:
                sys.settrace(stop_at(step))
                threads.map_jobs(slowly, range(9), 4)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
        print(step, threads.map_jobs(slowly, range(9), 4) == list(range(0, 18, 2)))
    """
    steps, is_right = run_python(script).split()
    assert 30 < int(steps) < 999
    assert is_right == "True"


def test_no_first_call_imports_on_the_main_thread():
    """An interrupt there can leave Python's import lock taken, and so stop every later import."""
    script = """
        import sys, threading, numpy as np, sumsq
        seen, main = [], threading.get_ident()

        def note(event, arguments):
            if event == "import" and threading.get_ident() == main:
                seen.append(arguments[0])

        sys.addaudithook(note)
        for size in (8, 1_000_000):
            y = np.arange(size) % 7.0
            state = sumsq.moments(y, y + 1)
            sumsq.Moments.from_dict(state.merge(state).to_dict()).decompose().r2
            sumsq.r2(y, y + 1, groups=y), sumsq.interval(y, y % 3, clusters=y > 2)
            str(sumsq.ols(y, y % 3)), str(sumsq.anova(y, y > 2))
        print(*seen)
    """
    assert run_python(script).split() == []
