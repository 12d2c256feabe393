"""Options, from flags, keywords and config files."""

import codecs

import numpy as np
import pytest

from lidar_dask import FeatureComputer, RequestError, submit
from lidar_dask.cli.options import GROUPS
from lidar_dask.spec.settings import OPTIONS, Settings

PLAIN = "k: 12\nfeatures: minimal\nvram_limit: 2GB\nhalo: false\nignore_classes: [7, 65]\noutput: 2024\n"
EXPECTED = {
    "k": 12,
    "features": "minimal",
    "vram_limit": 2 * 10**9,
    "halo": False,
    "ignore_classes": [7, 65],
    "output": "2024",
}


def load(tmp_path, content, **flags):
    path = tmp_path / "job.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Settings.of(flags, path)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.encode("utf-16"),
        PLAIN.upper(),
        PLAIN.replace("2GB", "2 gb").replace("12", "012").replace(": ", ":\t"),
        PLAIN.replace("halo: false", "no-halo: Yes").replace("vram_limit", "vram-limit").replace("[7, 65]", "65, 7"),
        f"---\n# a comment\nversion: 1\nradius:\n{PLAIN}",
    ],
)
def test_config_files_as_people_save_them(tmp_path, content):
    assert load(tmp_path, content) == Settings.of(EXPECTED)


def test_flags_win(tmp_path):
    settings = load(tmp_path, PLAIN, k="30", halo=True, features=None)
    assert (settings.k, settings.halo, len(settings.features)) == ((30,), True, 7)
    assert len(FeatureComputer(config=tmp_path / "job.yaml", device="cpu").columns) == 7


def test_every_option_of_jobs_has_a_flag():
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(
        OPTIONS.keys() - {"dtype", "interface"}
    )


def test_options_of_arrays_and_clusters(tmp_path):
    settings = load(tmp_path, "dtype: float16\ninterface: ib0\n")
    assert (settings.dtype, settings.interface) == ("float16", "ib0")
    assert Settings.of({"dtype": np.float16}) == Settings.of({"dtype": np.dtype("f2")}) != Settings()
    with pytest.raises(RequestError, match="Leave dtype out"):
        submit(tmp_path, dtype="float16")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("raduis: 1", "no option 'raduis'. The nearest is radius"),
        ("device: gppu", "nearest is gpu"),
        ("features: planarty", "nearest is planarity"),
        ("features: hag", "nearest is height_above_ground"),
        ("features: roughness", "nearest is surface_roughness"),
        ("features: colour", r"no 'colour'\. `lidar-dask features`"),
        ("format: copc", "choose laz, which keeps a COPC input as COPC"),
        ("k: 2", "nearest is 3"),
        ("k: 5000", "nearest is 1024"),
        ("k: 2.5", "whole number"),
        ("radius: 0,5", r"Write 0\.5 or \[0, 5\]"),
        ("radius: .nan", "give metres"),
        ("vram_limit: 2", "with its unit"),
        ("k: 10\nK: 20", "twice"),
        ("gpu:\n  k: 3", "top level"),
        ("k = 3", "not a list of options"),
        ("k: [3", "not valid YAML"),
        ("version: 2", "Upgrade"),
        (b"output: caf\xe9", "UTF-8"),
    ],
)
def test_bad_config_files(tmp_path, content, message):
    with pytest.raises(RequestError, match=rf"job\.yaml: .*{message}"):
        load(tmp_path, content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": "10,20", "radius": "1,2"}, "one of them only"),
        ({"k": list(range(10, 25)), "features": "full"}, "at most 341"),
        ({"radius": "0.123456789123,1"}, "longer than the 32"),
        ({"features": "optimal_k"}, "only with `k='auto'`"),
        ({"radius": 1, "search": "cuml"}, "k nearest"),
        ({"radius": 101}, "at most 100"),
        ({"k": True}, "whole number"),
    ],
)
def test_requests_that_cannot_work(options, message):
    with pytest.raises(RequestError, match=message):
        Settings.of(options)


@pytest.mark.parametrize(
    ("options", "reach", "ground"),
    [({}, 10, 10), ({"radius": 1}, 1, 1), ({"features": "full"}, 20, 50), ({"features": "height_above_ground"}, 0, 50)],
)
def test_halos_follow_from_the_features(options, reach, ground):
    recipe = Settings.of(options).recipe()
    assert (recipe.reach, recipe.ground_reach) == (reach, ground)


def test_a_precision_that_has_a_name_is_the_same_setting():
    assert [Settings.of({"precision": own}).precision for own in (10, "23", " 7", "Compact")] == [
        "compact",
        "full",
        "7",
        "compact",
    ]


@pytest.mark.parametrize("given", [8788, ":8788", "127.0.0.1:8788"])
def test_a_port_alone_stays_on_loopback(given):
    assert Settings.of({"dashboard_address": given}).dashboard_address == "127.0.0.1:8788"
