"""The folder tree shows the design. `lint-imports` checks its layers."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "lidar_dask"
FOLDERS = sorted(path.parent for path in PACKAGE.glob("*/**/__init__.py"))


def modules_in(folder):
    return [path for path in folder.glob("*.py") if not path.name.startswith("__")]


def test_no_folder_is_crowded():
    assert len(modules_in(PACKAGE)) <= 6
    assert [folder.name for folder in FOLDERS if len(modules_in(folder)) > 16] == []


def test_every_folder_is_explained():
    page = (ROOT / "docs" / "internals.md").read_text(encoding="utf-8")
    assert [folder.name for folder in FOLDERS if f" {folder.name}/ " not in page.replace("\n", " ")] == []
