"""Systems other than Linux, as far as Linux can stand in for them."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from lidar_dask.compute.partition import StoredRows
from lidar_dask.spec.settings import Settings

ON_WINDOWS = """
import os, sys
import numpy, yaml  # they would look for more of Windows
sys.platform, sys.modules["fcntl"] = "win32", None
del os.register_at_fork
from lidar_dask.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("command", [["demo"], ["submit", "tiles"]])
def test_windows_gets_one_message(command, tmp_path):
    result = subprocess.run([sys.executable, "-c", ON_WINDOWS, *command], capture_output=True, text=True, cwd=tmp_path)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 2 and "WSL2" in line


def test_results_spill_to_disk_as_on_macos(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    session, recipe = SimpleNamespace(meter=SimpleNamespace(notes=[]), upload=np.array), Settings().recipe()
    values = np.random.default_rng(0).random((1000, len(recipe.columns)), np.float32)
    stored = StoredRows(session, len(values), recipe, 0, str(tmp_path))
    stored.put(np.arange(len(values))[::-1], values)
    assert np.array_equal(stored.rows(0, len(values)), values[::-1]) and "spilled" in session.meter.notes[0]
