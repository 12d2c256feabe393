"""Compiled kernels are cached outside the installation, which may be read-only, and which pip removes whole."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lidar_dask

COMPILE = """
import numba, numpy as np
from lidar_dask.engines.cpu.points import bound_cells
bound_cells(np.zeros((0, 3), np.int32), 0, 0, np.zeros((1, 4), np.int32))
print(len(bound_cells.stats.cache_hits), repr(numba.config.CACHE_DIR))
"""


def compile_in(folder, cache):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", COMPILE]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.slow
def test_the_cache_is_in_the_users_folder_and_follows_the_sources(tmp_path):
    source = Path(lidar_dask.__file__).parent
    package = shutil.copytree(source, tmp_path / "lidar_dask", ignore=shutil.ignore_patterns("__pycache__"))
    installed = set(package.rglob("*"))
    assert [compile_in(tmp_path, tmp_path / "cache").stdout for _ in range(2)] == ["0 ''\n", "1 ''\n"]
    with open(package / "spec" / "grid.py", "a") as constants:
        constants.write("# changed\n")
    assert compile_in(tmp_path, tmp_path / "cache").stdout == "0 ''\n"
    assert "Set NUMBA_CACHE_DIR" in compile_in(tmp_path, package / "errors.py" / "no folder").stderr
    assert set(package.rglob("*")) == installed
