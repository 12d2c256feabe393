"""Naming a job's tiles: lists, virtual point clouds, subfolders and bounds."""

import json
import os
import struct
import zipfile

import numpy as np
import pytest

from lidar_dask import RequestError, submit
from lidar_dask.planning.plan import make_plan
from lidar_dask.products.features import Features
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.url import file_name, path_or_url
from lidar_dask.storage import local, store_for
from lidar_dask.tiles import reader

from ..clouds import street, write_las
from ..lasfiles import AT_BOUNDS, Raw, patch
from ..processes import contents, row_of_tiles

X, Y = 700_000, 6_600_000  # where a row of tiles begins; each is 30 m wide


def names(*paths, **options):
    return [tile.name for tile in make_plan(paths, Features(Settings.of(options))).tiles if not tile.context]


def statuses(report):
    return " ".join(tile["status"] for tile in report.tiles)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """The names of the files whose points are read."""
    found = []

    def read_source(path, digest, real=reader.read_source):
        found.append(os.path.basename(path))
        return real(path, digest)

    monkeypatch.setattr(reader, "read_source", read_source)
    monkeypatch.setattr(local, "SETTLING_SECONDS", -1)
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(tmp_path, encoding):
    a, b, c, _ = row_of_tiles(tmp_path / "survey" / "été 1", 4, 10)
    lines = [f"été 1/{a.name}  ", "", "# not this one", f'"{b}"', f"survey\\été 1\\{c.name}", " ", str(a), ""]
    (tmp_path / "survey" / "list.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert names("@survey/list.txt") == [a.name, b.name, c.name]
    assert len(make_plan([a], Features(Settings.of({"context": "@survey/list.txt"}))).tiles) == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"\n\n", "is empty"),
        (b"\nnone.laz", r"list\.txt, line 2: .*none\.laz names no LAS"),
        (b"wget https://h.invalid/t.laz?sig=SECRET", r"t\.laz names no LAS"),
        (b"LASF\0\0", "is not text"),
    ],
)
def test_bad_lists(tmp_path, text, words):
    (tmp_path / "list.txt").write_bytes(text)
    with pytest.raises(RequestError, match=words):
        names("@list.txt")


def test_a_virtual_point_cloud(tmp_path):
    a, b = row_of_tiles(tmp_path / "survey" / "tiles", 2, 10)
    features = [{"assets": {"data": {"href": href}}} for href in (f"./tiles/{a.name}", b.as_uri())]
    vpc = tmp_path / "survey" / "all.vpc"
    vpc.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert names(vpc) == [a.name, b.name] and names(vpc, recursive=True) == [f"tiles/{a.name}", f"tiles/{b.name}"]
    vpc.write_text('{"features": [{"id": 1}]}')
    with pytest.raises(RequestError, match="it lacks 'assets'"):
        names(vpc)


def cloud_of(*hrefs):
    return json.dumps({"features": [{"assets": {"data": {"href": href}}} for href in hrefs]})


@pytest.mark.parametrize("href", ["./", "", ".", "tiles", "tiles/*.laz", "tiles/t0[01].laz", "http://127.0.0.1:1/"])
def test_an_entry_of_a_virtual_point_cloud_is_exactly_one_file(tmp_path, href):
    row_of_tiles(tmp_path / "tiles", 2, 10)
    write_las(tmp_path / "unrelated.laz", street(10)[0])
    (tmp_path / "all.vpc").write_text(cloud_of("./tiles/t00.laz", href))
    with pytest.raises(RequestError, match=r"all\.vpc, feature 2: .* names no LAS or LAZ file\. Each href"):
        names(tmp_path / "all.vpc")


def test_a_zipped_virtual_point_cloud(tmp_path):
    row_of_tiles(tmp_path / "survey" / "tiles", 2, 10)
    vpz = tmp_path / "survey" / "all.VPZ"
    with zipfile.ZipFile(vpz, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("all.vpc", cloud_of("./tiles/t00.laz", "./tiles/t01.laz"))
        archive.writestr("__MACOSX/._all.vpc", b"\0")
    (tmp_path / "list.txt").write_text("survey/all.VPZ")
    assert names(vpz) == names("@list.txt") == ["t00.laz", "t01.laz"]
    with zipfile.ZipFile(vpz, "a") as archive:
        archive.writestr("other.vpc", cloud_of("./tiles/t00.laz"))
    with pytest.raises(RequestError, match=r"holds 2 \.vpc files"):
        names(vpz)
    vpz.write_bytes(vpz.read_bytes()[:100])
    with pytest.raises(RequestError, match="damaged or encrypted ZIP"):
        names(vpz)


@pytest.mark.parametrize("between", [" ", "\t", ",", ";", '","', "", "="])
def test_several_urls_on_one_line(tmp_path, between):
    line = between.join(f"http://127.0.0.1:1/t{number}.laz?token=SECRET" for number in range(6))
    (tmp_path / "list.txt").write_text(f"# six\n{line}")
    for name, words in (("@list.txt", r"list\.txt, line 2: Several URLs"), (line, "Several URLs")):
        with pytest.raises(RequestError, match=words) as raised:
            names(name)
        assert "SECRET" not in str(raised.value)


def test_a_url_may_hold_another_for_a_proxy():
    for url in ("https://h.invalid/get?url=https://g.invalid/t.laz", "https://h.invalid/2020/https://g.invalid/t.laz"):
        assert file_name(path_or_url(url)) == "t.laz"


@pytest.mark.parametrize(
    "line",
    [
        "localhost/t.laz?token=SECRET",
        "localhost/t.laz?SECRET",
        "localhost/t.laz;session=SECRET",
        "localhost/get?token=SECRET&file=t.laz",
        "localhost/all.vpc?token=SECRET&file=all.vpc",
        "me:SECRET@localhost/t.laz",
        "//localhost/a b.laz?token=x SECRET",
        "http ://localhost/t.laz?token=SECRET",
        "http://localhost:1 /a b.laz?token=SECRET",
        "http://localhost:x/a b.laz?token=x SECRET",
        "http://127.0.0.1:1/t.laz SECRET",
        "http://127.0.0.1:1/t.laz&token=SECRET",
        "gs://bucket/a b.laz?token=SECRET",
        "wget http://localhost/a b.laz?token=SECRET",
        "curl -u me:SECRET http://localhost/t.laz",
        "Signature=SECRET/SECRET&Expires=1",
    ],
)
def test_a_broken_url_never_shows_its_token(tmp_path, line):
    (tmp_path / "list.txt").write_text(line)
    for name in ("@list.txt", line, f"@{line}"):
        with pytest.raises(RequestError) as raised:
            names(name)
        assert "SECRET" not in str(raised.value)


def test_a_pattern_that_matches_nothing_is_shown_whole(tmp_path):
    (tmp_path / "me@work" / "year=2021").mkdir(parents=True)
    with pytest.raises(RequestError, match=r"^me@work/year=2021/t\.laz names no"):
        names("me@work/year=2021/t.laz")
    with pytest.raises(RequestError, match=r"^my tiles/t\?#1\.laz names no"):
        names("my tiles/t?#1.laz")


def test_a_folder_with_brackets_in_a_pattern(tmp_path):
    row_of_tiles(tmp_path / "lot[2021]" / "a", 2, 10)
    row_of_tiles(tmp_path / "lot2", 1, 10)
    assert names("lot[2021]/a/*.laz") == names("lot[2021]/*/") == ["t00.laz", "t01.laz"]
    assert names("lot[2021]/*", recursive=True) == ["a/t00.laz", "a/t01.laz"] and names("lot[23]") == ["t00.laz"]


@pytest.fixture
def tree(tmp_path):
    """Three tiles in a row, which all have one name."""
    for number, folder in enumerate(("", "a", "b/c")):
        write_las(tmp_path / "in" / folder / "t.laz", street(200, seed=number)[0] + np.array([3000 * number, 0, 0]))
    (tmp_path / "in" / "a" / "loop").symlink_to(tmp_path / "in")
    return tmp_path / "in"


def test_subfolders_are_mirrored(run, tree):
    out = tree / "enriched"  # which must not become an input
    report = run(tree, out, recursive=True)
    assert report.outputs == [out / "t.laz", out / "a/t.laz", out / "b/c/t.laz"]
    assert [other["name"] for other in Raw(out / "a/t.laz").provenance()["neighbors"]] == ["b/c/t.laz", "t.laz"]
    assert statuses(run(tree, out, recursive=True)) == "kept kept kept"
    assert statuses(run(f"{tree}/**/*.laz", out, recursive=True)) == "kept kept kept"
    assert names(f"{tree}/*", output=out, recursive=True) == ["a/t.laz", "t.laz", "b/c/t.laz"]
    assert names(f"{tree}/[ab]", recursive=True) == ["a/t.laz", "b/c/t.laz"]
    (tree / "b/c/t.laz").unlink()
    (out / "a/t.laz").unlink()
    report = run(tree, out, recursive=True)
    assert report.tiles[1]["missing_neighbors"] == ["b/c/t.laz"] and "Note on a/t.laz" in str(report)
    assert not list(out.rglob(".lidar-dask-*.partial"))


def test_tiles_in_subfolders_get_a_note(run, tree):
    assert "a/t.laz. To take them, add --recursive" in str(run(tree))
    with pytest.raises(RequestError, match="Add --recursive"):
        names(tree / "b")
    with pytest.raises(RequestError, match=r"would both become.*--recursive"):
        names(tree / "a", tree / "b" / "c")
    flat = row_of_tiles(tree.parent / "flat", 1, 10)[0].parent
    assert "--recursive" not in str(run(flat, flat / "one")) + str(run(flat, flat / "two"))


def test_a_claim_covers_its_subfolders(tmp_path):
    store, out = store_for("."), str(tmp_path / "out")
    claim = store.claim(out, "above", ["a"])
    with store.create(f"{out}/a/t.laz", "above"):
        assert len(list(tmp_path.glob("out/.*.partial"))) == 1, "the next job looks for leftovers there"
    with pytest.raises(RequestError, match="job above"):
        store.claim(f"{out}/a", "below")
    store.claim(f"{out}/b", "beside").release()
    claim.release()
    claim = store.claim(f"{out}/a", "below")
    with pytest.raises(RequestError, match="job below"):
        store.claim(out, "above", ["a"])
    claim.release()


def test_bounds_read_only_the_tiles_around_them(run, tmp_path, reads):
    tiles, bounds = row_of_tiles(tmp_path / "in", 6, 200), (X + 40, Y, X + 70, Y + 5)
    report = run(tiles, bounds=bounds)
    assert sorted(set(reads)) == [tile.name for tile in tiles[:4]] and "2 tiles far from the bounds" in str(report)
    assert "unread" not in str(run(tiles, bounds=bounds, context=tiles))
    run(tiles, tmp_path / "all")
    assert contents(tmp_path / "out") == {tile.name: contents(tmp_path / "all")[tile.name] for tile in tiles[1:3]}
    assert names(*tiles, bounds=bounds, halo=False) == ["t01.laz", "t02.laz"]


def test_bounds_are_checked(tmp_path):
    tile = write_las(tmp_path / "t.laz", street(50)[0], offset=(-100, -100, 0))
    assert names(tile, bounds="-90,-90,-80.5,-80") == ["t.laz"]
    for bounds, words in (("0,0,1,1", r"No tile touches.*cover -9\d"), ("1,0,0,1", "least x"), ("1,2,3", "four")):
        with pytest.raises(RequestError, match=words):
            names(tile, bounds=bounds)


def test_bounds_do_not_trust_a_header_that_its_first_point_belies(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 3, 200)
    for tile in tiles[:2]:
        patch(tile, AT_BOUNDS, "<4d", 30, 1, 30, 1)
    report = run(tiles, bounds=(X, Y, X + 29.99, Y + 30))
    assert [other["name"] for other in Raw(*report.outputs).provenance()["neighbors"]] == ["t01.laz"]


def test_bounds_trust_no_header_once_one_has_proved_wrong(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 5, 200)
    for number, stray in ((1, [4000, 90_000, 0]), (4, [500, 500, 0])):
        box = struct.unpack_from("<4d", tiles[number].read_bytes(), AT_BOUNDS)
        write_las(tiles[number], np.vstack([street(200, seed=number)[0] + np.array([3000 * number, 0, 0]), stray]))
        patch(tiles[number], AT_BOUNDS, "<4d", *box)
    report = run(tiles, bounds=(X, Y, X + 20, Y + 20))
    assert [other["name"] for other in Raw(*report.outputs).provenance()["neighbors"]] == ["t01.laz", "t04.laz"]
    assert "t04.laz touched the bounds" in str(report)


@pytest.mark.parametrize("halo", [True, False])
def test_resuming_reads_no_unchanged_input(run, tmp_path, reads, halo):
    tiles = row_of_tiles(tmp_path / "in", 3, 100)
    run(tiles, halo=halo)
    run(tiles[0], halo=halo)
    reads.clear()
    assert statuses(run(tiles, halo=halo)) == "kept kept kept"
    assert submit(tiles, tmp_path / "out", halo=halo, dry_run=True).forecast.up_to_date == 3 and not reads
    patch(tiles[2], 26, "4s", b"edit")
    assert statuses(run(tiles, halo=halo)) == f"kept {'done' if halo else 'kept'} done"
