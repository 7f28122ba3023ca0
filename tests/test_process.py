"""The package as a process sees it: imports, forks, signals and instruction sets."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")
LARGE = """
import dyad, os
data = dyad.datasets.make_dyad_ranking(40_000, 20, n_context_features=30, random_state=0)
"""


def run(*code, arguments=(), **environment):
    command = [sys.executable, *(arguments or ["-c", "\n".join(map(dedent, code))])]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def test_help_imports_nothing_slow():
    code = """
    import contextlib, io, sys
    from dyad.cli import main
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main(["fit", "--help"])
    print({"pandas", "scipy", "sklearn"} & set(sys.modules))
    """
    assert run(code) == "set()"


def test_load_needs_no_other_import():
    path = Path(__file__).with_name("stored_files") / "v1" / "ForestPL.dyad"
    code = f"from dyad.persistence.estimator import load; print(type(load({str(path)!r})).__name__)"
    assert run(code) == "ForestPL"


def test_import_is_light_and_leaves_subnormals_alone():
    code = """
    import sys, dyadcore.design
    assert not {"dyad", "sklearn"} & set(sys.modules)
    from dyad import BilinPL
    tiny = float("1e-310")
    slow = {"numba", "matplotlib", "dask", "lightgbm", "formulaic", "torch"}
    print(tiny * 1.0 > 0, slow & set(sys.modules))
    """
    assert run(code) == "True set()"


@pytest.mark.parametrize(("widest", "pattern"), [("baseline", "*"), ("avx2", "plnet")])
def test_kernels_pass_on_narrower_instruction_sets(widest, pattern):
    code = "from dyadcore import kernels; print(kernels.instruction_set(kernels.plnet))"
    assert run(code, DYAD_SIMD=widest) in ("baseline", widest)
    files = Path(__file__).parent.glob(f"kernels/test_{pattern}_kernel.py")
    assert " passed" in run(
        arguments=["-m", "pytest", "-q", "-p", "no:cacheprovider", *files], DYAD_SIMD=widest
    )


@posix_only
def test_fit_after_fork():
    code = """
    fit = lambda: dyad.BilinPL(alpha=1e3, tol=1e-2, n_jobs=2).fit(data).score(data)
    before = fit()
    if os.fork() == 0:
        os._exit(int(fit() != before))
    print(os.wait()[1])
    """
    assert run(LARGE, code) == "0"


@posix_only
@pytest.mark.parametrize(
    "model",
    ["BilinPL(solver='lbfgs')", "BilinPL(solver='sgd', alpha=1)", "PLNet()", "PLNet(solver='sbp')"],
)
def test_ctrl_c_stops_a_fit_and_restores_blas(model):
    """The signal comes after the solver's first step, however fast the fit is."""
    code = f"""
    import signal, threadpoolctl
    from dyad._utils.progress import Progress
    before = threadpoolctl.threadpool_info()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Progress.step = lambda *_, **figures: signal.raise_signal(signal.SIGINT)
    model = dyad.{model}
    try:
        model.fit(data)
    except KeyboardInterrupt:
        print(hasattr(model, "n_iter_"), threadpoolctl.threadpool_info() == before)
    """
    assert run(LARGE, code) == "False True"


@posix_only
@pytest.mark.parametrize("n_threads", [1, 3])
def test_ctrl_c_among_tasks_leaves_none_running_and_restores_blas(n_threads):
    code = f"""
    import signal, threading, threadpoolctl, numpy
    from dyadcore.parallel import run_all
    before = threadpoolctl.threadpool_info()
    interrupted, started, on_workers = threading.Event(), [], set()

    def handle(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def task(number):
        started.append(number)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        on_workers.add(number)
        interrupted.wait()
        on_workers.remove(number)

    signal.signal(signal.SIGINT, handle)
    try:
        run_all(task, range(100), {n_threads})
    except KeyboardInterrupt:
        print(len(on_workers), len(started) < 100, threadpoolctl.threadpool_info() == before)
    """
    assert run(code) == "0 True True"


@posix_only
def test_demo_and_sidra_need_no_home_and_no_cache(tmp_path):
    nowhere = {"HOME": "/dev/null/home", "XDG_CACHE_HOME": "/dev/null/cache"}
    # Only a notebook's code can be cached by this locator, as if the install were read-only.
    code = "import dyad; print(dyad.SiDRa(max_steps=9).fit([[1], [2], [3]], [0, 0, 1]).n_iter_)"
    assert run(code, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator", **nowhere) == "9"
    lines = run(
        arguments=["-m", "dyad", "demo", "--map", tmp_path / "map.png"], **nowhere
    ).splitlines()
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    for title in "new problems", "new configurations":
        ours, baseline = next(line for line in lines if title in line).split()[-2:]
        assert float(ours) > float(baseline)
