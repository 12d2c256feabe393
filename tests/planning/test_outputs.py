"""What a job makes of the files that are in its output folder already."""

import errno
import os
from dataclasses import dataclass

import pytest

from lidar_dask import RequestError
from lidar_dask.planning import outputs
from lidar_dask.planning.plan import make_plan
from lidar_dask.products.features import Features
from lidar_dask.spec import settings
from lidar_dask.spec.recipe import Recipe
from lidar_dask.spec.settings import Settings

from ..processes import row_of_tiles


@pytest.mark.parametrize("format", ["laz", "parquet"])
@pytest.mark.parametrize("good_reads", [0, 1, 2])
def test_a_read_error_does_not_make_our_output_foreign(run, tmp_path, monkeypatch, format, good_reads):
    tiles = row_of_tiles(tmp_path / "in", 1, 50)
    (output,) = run(tiles, format=format).outputs
    faults = []

    def pread(descriptor, size, offset, real=os.pread):
        if os.path.samestat(os.fstat(descriptor), output.stat()) and faults and faults.pop(0):
            raise OSError(errno.EIO, "Input/output error")
        return real(descriptor, size, offset)

    monkeypatch.setattr(os, "pread", pread)
    monkeypatch.setattr(outputs, "RETRY_PAUSES", (0, 0))
    options = Features(Settings.of({"output": tmp_path / "out", "format": format}))
    faults += [False] * good_reads + [True]
    assert make_plan(tiles, options).tiles[0].existing is not None and not faults
    faults += [False] * good_reads + [True] * 3
    with pytest.raises(RequestError, match="cannot be read: Input/output error") as refusal:
        make_plan(tiles, options)
    assert "overwrite" not in str(refusal.value)


def test_a_new_option_leaves_stored_outputs_as_they_are(monkeypatch):
    stored = outputs.recorded_settings(Features(Settings()), "laz")

    @dataclass(frozen=True)
    class LaterRecipe(Recipe):
        smoothing: int

    @dataclass(frozen=True)
    class LaterSettings(Settings):
        smoothing: int = 0

    monkeypatch.setattr(settings, "Recipe", LaterRecipe)
    monkeypatch.setattr(outputs, "Settings", LaterSettings)
    assert outputs.recorded_settings(Features(LaterSettings()), "laz") == stored
    assert outputs.changed_settings(stored, Features(LaterSettings()), "laz") == []
    assert outputs.changed_settings(stored, Features(LaterSettings(smoothing=2)), "laz") == ["smoothing"]
    smoothed = outputs.recorded_settings(Features(LaterSettings(smoothing=2)), "laz")
    assert outputs.changed_settings(smoothed, Features(LaterSettings()), "laz") == ["smoothing"]
    monkeypatch.undo()
    assert outputs.changed_settings(smoothed, Features(Settings()), "laz") == ["smoothing"]
