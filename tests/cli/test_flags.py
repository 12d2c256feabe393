"""The command line names flags where Python names arguments."""

import pytest

from lidar_dask import RequestError
from lidar_dask.cli import main
from lidar_dask.cli.flags import naming_flags, with_flags
from lidar_dask.machine import devices


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Give `ground='auto'`, or `ground_classes`.", "Give --ground auto, or --ground-classes."),
        ("`k=20`, `halo=False` or `buffered=True`", "--k 20, --no-halo or --buffered"),
        ("lidar-dask: per_class cannot be 3: give more.", "lidar-dask: --per-class cannot be 3: give more."),
        *(
            (unchanged, unchanged)
            for unchanged in (
                "See `lidar-dask doctor`, the extra `remote`, and /data/ground_classes/k.laz",
                "lidar-dask: model cannot be read",
                "lidar-dask: job.yaml: vram_limit cannot be 'lots'",
            )
        ),
    ],
)
def test_what_becomes_a_flag(message, shown):
    assert with_flags(message) == shown


def test_notes_and_errors_alike(capsys):
    with naming_flags():
        print("Note: give `ground='auto'`.")  # noqa: T201
    assert main(["submit", "t.laz", "--vram-limit", "lots"]) == 2
    shown = capsys.readouterr()
    assert shown.out == "Note: give --ground auto.\n" and "lidar-dask: --vram-limit cannot be 'lots'" in shown.err


def test_python_keeps_its_own_words(monkeypatch):
    monkeypatch.setattr(devices, "machine", lambda: devices.Machine(absence="there is none"))
    with pytest.raises(RequestError, match="give `device='cpu'`") as raised:
        devices.choose("gpu")
    assert with_flags(str(raised.value)).endswith("See `lidar-dask doctor`, or give --device cpu.")
