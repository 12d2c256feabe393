"""The docs stay in step with the code."""

import re
import shlex
from pathlib import Path

import pytest

import lidar_dask
from lidar_dask.cli.parser import build_parser
from lidar_dask.spec.features import FEATURES, SEARCHED_FEATURES
from lidar_dask.spec.settings import OPTIONS

ROOT = Path(__file__).parents[1]
every_page = pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_feature_table():
    expected = [f"| {f.tier} | `{f.name}` | {f.formula} | {f.unit} | {f.range} |" for f in SEARCHED_FEATURES.values()]
    assert (
        re.findall(r"^\| (?:minimal|standard|full|k auto|by name) \|.*$", page("features.md"), re.MULTILINE) == expected
    )


def test_every_raster_feature_is_documented():
    stems = {re.sub(r"_\d+m$", "", name) for name in FEATURES.keys() - SEARCHED_FEATURES.keys() - {"height_above_tin"}}
    assert [stem for stem in stems if f"`{stem}" not in page("raster-features.md")] == []


def test_every_option_and_public_name_is_documented():
    keys = {"dtype", "interface"}  # `submit` has no flag for them
    wanted = [f"`{name}`" if name in keys else f"-{name.replace('_', '-')}`" for name in OPTIONS]
    assert [words for words in wanted if words not in page("jobs.md")] == []
    assert [name for name in lidar_dask.__all__ if name[0] != "_" and f"`{name}" not in page("python.md")] == []


@every_page
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\(([^)#]+)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_to_sections_name_a_heading(path):
    links = re.findall(r"\]\(([^)#]*)#([^)]+)\)", path.read_text(encoding="utf-8"))
    assert [(file, name) for file, name in links if name not in anchors(path.parent / (file or path.name))] == []


@pytest.mark.parametrize("name", ["README.md", "docs/guide.md"])
def test_the_commands_shown_to_a_newcomer_are_valid(name):
    commands = re.findall(r"^lidar-dask ([a-z]+\b.*)$", shell_blocks(ROOT / name), re.MULTILINE)
    assert commands
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


def shell_blocks(path):
    return "".join(re.findall(r"^```sh\n(.*?)^```", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))
