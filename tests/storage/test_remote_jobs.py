"""Jobs on tiles from an HTTP server."""

import gzip
import itertools
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import laspy
import numpy as np
import pytest
from distributed import Client

from lidar_dask import RequestError, submit
from lidar_dask.bench.octree import write_copc
from lidar_dask.cluster import scheduler_plugin
from lidar_dask.jobs import downloads as provider
from lidar_dask.jobs import tile_file
from lidar_dask.reporting.folder import FolderStatus
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.url import Url
from lidar_dask.storage import scratch, store_for
from lidar_dask.tiles import pipeline

from ..clouds import street, write_las
from ..lasfiles import AT_BOUNDS, Raw, patch
from ..processes import contents, logged, row_of_tiles, until

QUICK = {"features": "planarity", "k": 5}


def statuses(report):
    return " ".join(tile["status"] for tile in report.tiles)


def survey(folder, side, points=500):
    return [
        write_las(folder / f"{i}_{j}.laz", street(points, seed=i * side + j)[0] + np.array([3000 * i, 3000 * j, 0]))
        for i, j in itertools.product(range(side), repeat=2)
    ]


def downloads(web):
    return Counter(own.name for own in web.requests if own.method == "GET" and "Range" not in own.headers)


@pytest.fixture
def held(monkeypatch):
    """The bytes in scratch space, each time that a download has written some."""
    files, sizes = [], []

    def write(copy, offset, data, real=scratch.Copy.write):
        real(copy, offset, data)
        files.append((copy._file.close, len(data)))
        sizes.append(sum(size for closing, size in list(files) if closing.alive))

    monkeypatch.setattr(scratch.Copy, "write", write)
    return sizes


@pytest.mark.slow
def test_a_survey_is_downloaded_about_once_into_bounded_scratch(run, web, tmp_path, held):
    size = sum(tile.stat().st_size for tile in survey(web.folder, 10))
    (tmp_path / "list.txt").write_text("\n".join(web.urls()))
    report = run(f"@{tmp_path}/list.txt", scratch_limit=size // 4, **QUICK)
    last_request = web.requests[-1].time + time.time() - time.monotonic()
    assert min(output.stat().st_mtime for output in report.outputs) < last_request, "outputs should appear early"
    assert report.ok and web.take_sent() <= 1.3 * size and max(held) <= 1.1 * size / 4
    run(web.folder, tmp_path / "local", bounds=(700_130, 6_600_130, 700_170, 6_600_170), **QUICK)  # where bands meet
    assert contents(tmp_path / "local").items() < contents(tmp_path / "out").items()
    assert not logged(tmp_path / "out", "tile_reopened")
    assert set(statuses(run(web.urls(), **QUICK)).split()) == {"kept"} and web.take_sent() == 0


def test_workers_share_their_downloads_and_one_pace(run, web, tmp_path, monkeypatch):
    survey(web.folder, 3, 100)
    options = {"n_workers": 3, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    monkeypatch.setattr(provider.Downloads, "holder", lambda *arguments: None)  # so tasks run on any worker
    borrowed, real = [], tile_file._OnAnotherWorker.read_into
    monkeypatch.setattr(
        tile_file._OnAnotherWorker, "read_into", lambda *arguments: borrowed.append(1) or real(*arguments)
    )
    with Client(processes=False, protocol="tcp://", set_as_default=False, **options) as client:
        assert submit(web.urls(), tmp_path / "out", client=client, device="cpu", request_rate=10, **QUICK).wait().ok
    times = [own.time for own in web.requests if "Range" not in own.headers]
    assert set(downloads(web).values()) == {1} and borrowed and times[-1] - times[0] > 0.7
    run(web.folder, tmp_path / "local", **QUICK)
    assert contents(tmp_path / "out") == contents(tmp_path / "local")


@pytest.mark.slow
@pytest.mark.parametrize("scratch_share", [2, 0.12])
def test_a_remote_tile_is_cut_once_on_the_worker_that_holds_it(web, tmp_path, monkeypatch, scratch_share):
    size, cuts, borrowed = sum(tile.stat().st_size for tile in survey(web.folder, 12, 400)), [], []
    cut, read = pipeline.cut_strips, tile_file._OnAnotherWorker.__init__
    monkeypatch.setattr(pipeline, "cut_strips", lambda *arguments: cuts.append(1) or cut(*arguments))
    monkeypatch.setattr(tile_file._OnAnotherWorker, "__init__", lambda *all: borrowed.append(1) or read(*all))
    options = {"n_workers": 4, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with Client(processes=False, protocol="tcp://", set_as_default=False, **options) as client:
        limits = {"scratch_limit": int(scratch_share * size), "request_rate": 1000}
        assert submit(web.urls(), tmp_path / "out", client=client, device="cpu", **limits, **QUICK).wait().ok
    assert len(cuts) == 144 and len(borrowed) < 144 and downloads(web).total() <= 1.3 * 144


@pytest.mark.parametrize("ranges", [True, False])
def test_a_bad_server_and_bad_tiles(run, web, tmp_path, ranges):
    tiles = row_of_tiles(web.folder, 4, 300)
    write_copc(laspy.read(tiles[0]), web.folder / "t00.copc.laz")
    tiles[0].unlink()
    tiles[3].write_text("<html>Please log in</html>")
    serial = itertools.count()

    def interfere(request):
        number = next(serial)
        web.drop_after = 3000 if number % 3 == 0 else None
        return (429, {"Retry-After": "0"}) if number % 7 == 1 else None

    web.ranges, web.interfere = ranges, interfere
    report = run([*web.urls(), f"{web.url}/gone.laz"], downloads=1, **QUICK)
    assert statuses(report) == "done done done failed failed"
    assert "an HTML or XML page" in report.failed[0]["error"] and "HTTP 404" in report.failed[1]["error"]
    (web.folder / "gone.laz").write_bytes(b"")
    run(web.folder, tmp_path / "local", **QUICK)
    assert contents(tmp_path / "out") == contents(tmp_path / "local") and "t00.copc.laz" in contents(tmp_path / "out")


def test_a_break_is_noticed_where_the_server_gives_no_length(run, web):
    row_of_tiles(web.folder, 2, 300)
    web.lengths, web.drop_after = False, 3000
    assert run(web.urls(), **QUICK).ok


def test_a_tile_that_vanishes_after_planning_fails_alone(run, web):
    row_of_tiles(web.folder, 4, 100)
    web.interfere = lambda own: (404, {}) if own.name == "t01.laz" and "Range" not in own.headers else None
    report = run(web.urls(), **QUICK)
    assert statuses(report) == "done failed done done" and downloads(web)["t01.laz"] == 1
    assert [tile["missing_neighbors"] for tile in report.tiles] == [["t01.laz"], [], ["t01.laz"], []]


def with_hidden_stray(tiles):
    """The last tile of a row gets a point in the first, which its header does not count."""
    last = len(tiles) - 1
    box = struct.unpack_from("<4d", tiles[last].read_bytes(), AT_BOUNDS)
    write_las(tiles[last], np.vstack([street(100, seed=last)[0] + np.array([3000 * last, 0, 0]), [500, 500, 0]]))
    patch(tiles[last], AT_BOUNDS, "<4d", *box)


def test_wrong_headers_give_no_seam(run, web, tmp_path):
    tiles = row_of_tiles(web.folder, 8, 100)
    with_hidden_stray(tiles)
    patch(tiles[2], AT_BOUNDS, "<4d", 0, 0, 0, 0)
    patch(tiles[4], AT_BOUNDS, "<4d", 800_000, 0, 7_000_000, 0)
    report = run(web.urls(), scratch_limit="100kB", **QUICK)
    run(tiles, tmp_path / "local", **QUICK)
    assert report.ok and contents(tmp_path / "out") == contents(tmp_path / "local")
    assert [entry["tile"] for entry in logged(tmp_path / "out", "tile_reopened")] == ["t00.laz"]
    assert FolderStatus.read(str(tmp_path / "out")).progress.done == 8


def test_a_job_that_stops_on_a_guess_says_so_and_the_next_one_mends_it(run, client, web, tmp_path):
    tiles, go = row_of_tiles(web.folder, 20, 100), threading.Event()
    with_hidden_stray(tiles)
    web.interfere = lambda own: own.name == "t19.laz" and "Range" not in own.headers and not go.wait(60)
    job = submit(web.urls(), tmp_path / "out", client=client, device="cpu", **QUICK)
    until((tmp_path / "out" / "t00.laz").exists)
    job.cancel()
    report = job.wait(60)
    go.set()
    assert not report.ok and "before it had seen every tile's points" in str(report)
    assert run(web.urls(), **QUICK).ok
    assert [own["name"] for own in Raw(tmp_path / "out" / "t00.laz").provenance()["neighbors"]] == [
        "t01.laz",
        "t19.laz",
    ]


def test_tokens_reach_nothing_and_a_fresh_one_resumes(run, web, tmp_path):
    tiles = row_of_tiles(web.folder, 4, 100)

    def run_with(token):
        web.token = token
        urls = [url.replace("//", f"//me:{token}@") for url in web.urls(query=f"?token={token}")]
        (web.folder / "rest.txt").write_text(urls[3])
        lost, rest = f"{web.url}/get?token={token}&file=gone.laz", f"@{web.url}/rest.txt?token={token}"
        return run([*urls[:2], lost], context=[urls[2], rest], **QUICK)

    report = run_with("SECRET1")
    assert statuses(report) == "done done failed" and "Failed: gone.laz" in str(report)
    web.requests.clear()
    assert statuses(run_with("SECRET2")) == "kept kept failed" and not downloads(web)
    patch(tiles[2], 26, "4s", b"edit")
    assert statuses(run_with("SECRET3")) == "kept done failed"
    files = [gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in tmp_path.glob("out/*")]
    assert len(files) == 6 and b"SECRET" not in b"".join(files) and "SECRET" not in repr(report.to_dict())


def test_without_stamps_the_points_are_compared(run, web):
    tiles, web.validator = row_of_tiles(web.folder, 3, 100), None
    run(web.urls(), **QUICK)
    patch(tiles[2], 26, "4s", b"edit")
    assert statuses(run(web.urls(), **QUICK)) == "kept done done"


def test_bounds_and_dry_runs_download_no_more_than_they_must(run, web, tmp_path):
    row_of_tiles(web.folder / "a", 6, 100)
    options = {"bounds": (700_040, 6_600_000, 700_050, 6_600_010), "recursive": True, **QUICK}
    assert submit(web.urls(), tmp_path / "out", dry_run=True, **options).forecast.to_do == 1 and not downloads(web)
    assert run(web.urls(), **options).outputs == [tmp_path / "out/a/t01.laz"]
    assert downloads(web) == dict.fromkeys(["a/t00.laz", "a/t01.laz", "a/t02.laz"], 1)
    assert submit(web.urls(), tmp_path / "out", dry_run=True, **options).forecast.up_to_date == 1


def test_a_huge_file_beyond_the_scratch_limit_is_downloaded_once_for_all_its_parts(run, web):
    write_las(web.folder / "huge.las", street(4000)[0])
    assert run(web.urls(), scratch_limit="100kB", part_size=900, **QUICK).ok
    assert (web.folder / "huge.las").stat().st_size > 100_000 and downloads(web) == {"huge.las": 1}


def test_a_workers_tasks_share_the_download_that_replaces_a_lost_copy(client, web):
    row_of_tiles(web.folder, 1, 100)
    url, both_read = Url(web.urls()[0]), threading.Barrier(2, timeout=20)

    def read(number):
        with tile_file.reading(Settings(), tile_file.TileFile(url, "lost")), store_for(url).open(url):
            both_read.wait()

    (worker,) = client.cluster.workers.values()
    scheduler_plugin.install(client)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(tile_file, "get_worker", lambda: worker)
        list(pool.map(read, range(2)))
    assert downloads(web) == {"t00.laz": 1} and not tile_file._replacements


def test_slow_downloads_leave_room_for_the_tiles_that_have_arrived(run, web, tmp_path):
    row_of_tiles(web.folder, 10, 100)
    first = tmp_path / "out" / "t00.laz"

    def stall(request):
        if "Range" not in request.headers and request.name != "t00.laz":
            with suppress(AssertionError):
                until(first.exists, 20)
            stalled.append(not first.exists())

    web.interfere, stalled = stall, []
    assert run(web.urls(), halo=False, **QUICK).ok and not any(stalled)


def test_urls_that_differ_only_in_their_queries_must_be_one_file(web, tmp_path):
    tiles = row_of_tiles(web.folder, 2, 100)
    urls = [f"{web.url}/t00.laz?token=SECRET{number}" for number in range(2)]
    assert submit(urls, tmp_path / "out", dry_run=True).forecast.to_do == 1
    with pytest.raises(RequestError, match="are not the same file") as raised:
        submit([urls[0], f"{urls[1]}&file={tiles[1].name}"], tmp_path / "out", dry_run=True)
    assert "SECRET" not in str(raised.value)


def test_a_list_at_a_url_lends_its_password_to_relative_entries(web, tmp_path):
    row_of_tiles(web.folder, 1, 100)
    (web.folder / "list.txt").write_text("t00.laz")
    web.interfere = lambda request: None if "Authorization" in request.headers else (401, {})
    listed = f"@{web.url.replace('//', '//me:SECRET@')}/list.txt"
    assert submit(listed, tmp_path / "out", dry_run=True).forecast.to_do == 1


def test_a_page_in_place_of_a_list_is_refused(web, tmp_path):
    (web.folder / "list.txt").write_text("\n<!DOCTYPE html>\n<p>Please log in</p>")
    with pytest.raises(RequestError, match="is an HTML or XML page"):
        submit(f"@{web.url}/list.txt", tmp_path / "out", dry_run=True)


def test_without_halos(run, web):
    row_of_tiles(web.folder, 3, 100)
    for expected in ("done done done", "kept kept kept"):
        assert statuses(run(web.urls(), halo=False, **QUICK)) == expected and set(downloads(web).values()) == {1}


def test_requests_that_cannot_work(run, web):
    tile = row_of_tiles(web.folder, 1, 10)
    for paths, output, words in (
        (f"{web.url}/", "out", "cannot list folders"),
        (tile, f"{web.url}/out?token=SECRET", "out cannot hold outputs"),
        (tile, "gs://bucket/out", "gs:// is not supported"),
        ([f"{web.url}/get?id=1", f"{web.url}/get?id=2"], "out", "cannot be told apart"),
    ):
        with pytest.raises(RequestError, match=words):
            run(paths, output)
