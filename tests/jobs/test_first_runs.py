"""Kernels compile once, ahead and in parallel, and the job says so."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from types import SimpleNamespace

import numba
import pytest

from lidar_dask.compute.executor import Executor
from lidar_dask.engines import jit
from lidar_dask.jobs import tasks
from lidar_dask.machine.metrics import Compiler

from ..clouds import street, write_las
from ..processes import cli, logged, meddling, row_of_tiles


@pytest.fixture
def kernels(gpu, monkeypatch):
    """As in a new process."""
    from lidar_dask.engines.gpu import kernels

    monkeypatch.setattr(kernels, "_modules", {})
    monkeypatch.setattr(kernels, "compiler", Compiler())
    monkeypatch.setattr(tasks, "_executor_of", lru_cache(Executor))
    return kernels


@pytest.mark.parametrize(
    ("point_format", "options"),
    [
        (6, {}),
        pytest.param(6, {"features": "planarity,is_ground"}, marks=pytest.mark.slow),
        pytest.param(6, {"features": "full", "format": "las"}, marks=pytest.mark.slow),
        pytest.param(3, {"features": "height_above_terrain"}, marks=pytest.mark.slow),
    ],
)
def test_the_kernels_compiled_ahead_are_those_that_the_job_uses(
    run, tmp_path, kernels, monkeypatch, point_format, options
):
    from lidar_dask.engines.gpu import engine

    ahead = []
    monkeypatch.setattr(engine, "compile_ahead", lambda device, wanted: ahead.extend(wanted))
    assert run([write_las(tmp_path / "a.laz", *street(300), point_format=point_format)], device="gpu", **options).ok
    used = {key for key in kernels._modules if key[1] != "points"}  # which a worker compiles as it starts
    kernels._modules.clear()
    for file, name, constants in ahead:
        kernels.Kernel(file, name, **constants)
    assert set(kernels._modules) == used


def test_files_compile_at_the_same_time_and_each_once(kernels, monkeypatch):
    both, compiled = threading.Barrier(2, timeout=60), []

    def module(code, options):
        compiled.append(code)
        both.wait()
        return SimpleNamespace(get_function=lambda name: name)

    monkeypatch.setattr(kernels.cp, "RawModule", module)
    monkeypatch.setattr(kernels.host, "cores", lambda: 2)
    kernels.compile_ahead(0, [("encode", "encode", {}), ("records", "join_runs", {})])
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(kernels.Kernel, ["encode", "records"] * 4, ["encode", "pack_records"] * 4))
    assert len(compiled) == len(set(compiled)) == 2


def test_threads_that_lack_one_of_cupys_kernels_compile_it_once(kernels, monkeypatch):
    both, compiled, on_disk = threading.Barrier(2, timeout=60), [], set()

    def compile_module(source, options, *, arch):
        if source not in on_disk:
            compiled.append(source)
            both.wait()
            on_disk.add(source)
        return source, options, arch

    cupys = SimpleNamespace(_compile_module_with_cache=compile_module)
    monkeypatch.setattr(kernels.cp.cuda, "compiler", cupys, raising=False)
    kernels.compile_each_source_once()
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda source: cupys._compile_module_with_cache(source, (), arch=9), "aaaabbbb"))
    assert sorted(compiled) == ["a", "b"] and found == [(source, (), 9) for source in "aaaabbbb"]


@pytest.mark.gpu
def test_cupy_still_compiles_through_the_function_that_workers_wrap(monkeypatch):
    import cupy

    sources, real = [], cupy.cuda.compiler._compile_module_with_cache

    def noted(source, *arguments, **options):
        sources.append(source)
        return real(source, *arguments, **options)

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", noted)
    cupy.ElementwiseKernel("int32 x", "int32 y", "y = x + 77", "used_nowhere_else")(cupy.zeros(1, "int32"))
    assert any("used_nowhere_else" in source for source in sources)


def test_only_a_kernel_that_is_not_cached_counts_as_compiled(kernels, tmp_path, monkeypatch):
    def module(code, options):
        (tmp_path / "cache").mkdir(exist_ok=True)
        (tmp_path / "cache" / "binary").touch()
        return SimpleNamespace(get_function=lambda name: name)

    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernels.cp, "RawModule", module)
    for file, is_new in (("encode", True), ("decode", False)):
        monkeypatch.setattr(kernels, "compiler", Compiler())
        kernels.Kernel(file, file)
        assert kernels.compiler.was_used_lately() == is_new


def _next(number):
    return number + 1


def test_only_a_function_that_numba_has_not_cached_counts_as_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for is_new in (True, False):
        monkeypatch.setattr(jit, "compiler", Compiler())
        assert numba.njit(_next, cache=True)(1) == 2 and jit.compiler.was_used_lately() == is_new


@pytest.mark.slow
def test_a_job_says_once_that_its_worker_compiles(tmp_path):
    code = "import numba\nnumba.njit(lambda: 1)()\ntime.sleep(1.5)"
    tiles, env = row_of_tiles(tmp_path / "in", 2, 30), meddling(tmp_path / "meddle", code)
    result = cli("submit", *tiles, "-o", tmp_path / "out", "--device", "cpu", env=env)
    assert result.text.count("Compiling kernels") == len(logged(tmp_path / "out", "job_compiling")) == 1
    again = cli("submit", *tiles, "-o", tmp_path / "again", "--device", "cpu")
    assert again.returncode == 0 and "Compiling" not in again.text
