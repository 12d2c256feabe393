"""The page /lidar, in a real browser. Its tests share one cluster, which the last of them kills."""

import json
import math
import os
import re
import shutil
import signal
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from lidar_dask import connect, start_cluster, submit
from lidar_dask.cluster import monitor, scheduler_plugin
from lidar_dask.cluster.compat import WorkerState
from lidar_dask.cluster.dashboard.page import Page
from lidar_dask.cluster.dashboard.stages import bottleneck
from lidar_dask.cluster.dashboard.tile_map import arrange
from lidar_dask.machine.metrics import STAGES
from lidar_dask.reporting.records import Status, TileRecord
from lidar_dask.reporting.state import JobState
from lidar_dask.reporting.update import Update

from ..browser import ask, open_browser, resize, shown_text
from ..clouds import street, write_las
from ..lasfiles import Raw, patch
from ..processes import logged, meddling, row_of_tiles, serving, until

DONE = TileRecord(input="a.laz", output="b.laz", context=False, points=1, status=Status.DONE)
HOSTILE = "<img src=x onerror=document.title=1>"
WIDTHS = (1400, 1000, 680, 400)
HOLD = """
while task == "enrich" and (here / name).exists():
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def cluster(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with (
        serving(folder, "--device", "cpu", "--tiles-in-flight", 2, env=meddling(folder / "hold", HOLD)) as cluster,
        connect(cluster.file) as cluster.client,
    ):
        cluster.url, cluster.holds = json.loads(cluster.file.read_text())["dashboard"], folder / "hold"
        browser.get(cluster.url.replace("/lidar", "/status"))
        resize(browser, WIDTHS[0])
        browser.find_element("link text", "Lidar").click()
        cluster.first_text = expect(browser, "CPU engine")
        yield cluster


@pytest.fixture
def page(browser, cluster):
    """The browser, on the cluster's page. No script may fail there."""
    resize(browser, WIDTHS[0])
    if browser.current_url != cluster.url:
        browser.get(cluster.url)
        expect(browser, "CPU engine")
    browser.get_log("browser")
    yield browser
    assert [entry for entry in browser.get_log("browser") if entry["source"] == "javascript"] == []


@contextmanager
def holding(cluster, *tiles):
    """Workers that begin these tiles stay at them."""
    files = [cluster.holds / tile.name for tile in tiles]
    try:
        for file in files:
            file.touch()
        yield
    finally:
        for file in files:
            file.unlink(missing_ok=True)


def expect(browser, *phrases, within=None):
    """Waits for the page to show them all, and returns its text."""
    deadline = time.monotonic() + 120
    while (text := shown_text(browser, within)) is None or not all(phrase in text for phrase in phrases):
        assert time.monotonic() < deadline, text
        time.sleep(0.2)
    return text


def states(browser):
    return ask(browser, "model('tiles').data.status")


def choose(browser, words):
    options = ask(browser, "[...view('choice').input_el.options]")
    next(option for option in options if words in option.text).click()


def tile_boxes(browser):
    """In pixels of the window, after the map's frame."""
    return np.array(
        ask(
            browser,
            """(() => {
                const {frame, el} = view('map'), data = model('tiles').data, {x, y} = box(el), own = frame.bbox;
                const at = (east, north) => [x + frame.x_scale.compute(east), y + frame.y_scale.compute(north)];
                const tiles = data.name.map((_, i) => [...at(data.x0[i], data.y1[i]), ...at(data.x1[i], data.y0[i])]);
                return [[x + own.left, y + own.top, x + own.right, y + own.bottom], ...tiles];
            })()""",
        ),
        float,
    )


def all_in_sight(browser, count):
    frame, *tiles = tile_boxes(browser)
    inside = [(own[:2] >= frame[:2]).all() and (own[2:] <= frame[2:]).all() for own in tiles]
    return len(tiles) == count and all(inside) and all((own[2:] - own[:2] > 20).all() for own in tiles)


def pointer(browser):
    from selenium.webdriver.common.actions.action_builder import ActionBuilder

    return ActionBuilder(browser, duration=50)


def assert_readable(browser, width):
    resize(browser, width)
    spilling = (
        "below(document.querySelector('.content')).filter(own => own.matches('p, li, h3, canvas, svg, span'))"
        ".filter(own => box(own).right > innerWidth + 1 || box(own).left < 0 || own.scrollWidth > own.clientWidth + 1)"
    )
    until(lambda: ask(browser, f"innerWidth == {width} && !{spilling}.length"), 20)
    assert ask(browser, "document.documentElement.scrollWidth <= innerWidth")
    assert ask(browser, "box(document.querySelector('.navbar')).bottom <= box(view('summary').el).top")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def test_before_any_job(cluster):
    phrases = ("No job has run yet", "lidar-dask submit --cluster", "1 worker with the CPU engine", "tls://127.0.0.1:")
    assert all(words in cluster.first_text for words in phrases)
    assert "Tiles" not in cluster.first_text and "by stage" not in cluster.first_text


def test_the_page_follows_a_job(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 9, 300)
    tiles[0] = patch(tiles[0], Raw(tiles[0]).start + 38, "<I", 1).rename(tiles[0].with_name(f"{HOSTILE}.laz"))
    with holding(cluster, *tiles):
        job = submit(tiles, tmp_path / HOSTILE, client=cluster.client)
        begun = until(lambda: [own for own in logged(tmp_path / HOSTILE, "tile_begun") if own["step"] == "enrich"])
        (cluster.holds / begun[0]["tile"]).unlink()
        text = expect(page, f"Job {job.id}: running", "points/s", "left", "Limited by", HOSTILE, within="summary")
        until(lambda: set(states(page)) > {"not started", "running", "failed"}, 60)
        assert "uploads" not in text and "GB/s" not in shown_text(page)
        assert min(ask(page, "model('stages').data['search and features']")) > 0
        until(lambda: all_in_sight(page, 9))
        actions = pointer(page)
        actions.pointer_action.move_to_location(*tile_boxes(page)[1].reshape(2, 2).mean(axis=0))
        actions.perform()
        expect(page, f"{HOSTILE}.laz: failed")
    job.wait()
    until(lambda: set(states(page)) == {"done", "with a seam", "failed"}, 30)
    assert page.title == "lidar-dask"


def test_any_job_can_be_chosen(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 2, 300)
    cut_short(tiles[1])
    jobs = []
    for number, paths in enumerate([tiles, *[tiles[0]] * 6]):
        jobs.append(submit(paths, tmp_path / f"out{number}", client=cluster.client))
        jobs[-1].wait(120)
    expect(page, f"Tiles of job {jobs[-1].id}", *(f"Job {job.id}: " for job in jobs))
    until(lambda: "damaged" not in shown_text(page) and states(page) == ["done"], 20)  # panels change one by one
    choose(page, jobs[0].id)
    expect(page, f"Tiles of job {jobs[0].id}", f"t01.laz: {jobs[0].wait().failed[0]['error']}")
    until(lambda: states(page) == ["with a seam", "failed"], 20)
    choose(page, "newest")
    expect(page, f"Tiles of job {jobs[-1].id}")


def test_cancelling_and_running_again(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 5, 300)
    with holding(cluster, *tiles):
        job = submit(tiles, tmp_path / "out", client=cluster.client)
        expect(page, f"Job {job.id}: running", within="summary")
        until(lambda: states(page).count("running") == 2)
        job.cancel()
        expect(page, "stopping (the job was cancelled), 0/5 tiles done", within="summary")
    report = job.wait(120)
    assert report.to_dict()["stopped"] == "the job was cancelled."
    expect(page, "stopped (the job was cancelled), 2/5 tiles done, 3 left to do", within="summary")
    words = {"pending": "not started", "done": "done", "kept": "already up to date"}
    until(lambda: states(page) == [words[tile["status"]] for tile in report.tiles], 20)
    report = submit(tiles, tmp_path / "out", client=cluster.client).wait(120)
    expect(page, "done, 5/5 tiles ready (3 done, 2 already up to date)", within="summary")
    until(lambda: states(page) == [words[tile["status"]] for tile in report.tiles], 20)


def test_a_truncated_tile_and_its_seams_at_every_width(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / ("long_name_" * 12), 6, 300)
    cut_short(tiles[2])
    report = submit(tiles, tiles[0].parent / "out", client=cluster.client).wait(120)
    expect(page, "ended with failures, 5/6 tiles done, 1 failed, 2 with a seam", within="summary")
    expect(page, "t01.laz: It lacks a halo from t02.laz", "t03.laz: It lacks a halo from t02.laz", within="seams")
    assert states(page) == ["done", "with a seam", "failed", "with a seam", "done", "done"]
    assert len(set(ask(page, "model('tiles').data.colour"))) == 3
    for width in WIDTHS:
        assert_readable(page, width)
        assert report.failed[0]["error"] in shown_text(page, "failed")
        assert ask(page, "view('failed').el.scrollHeight <= view('failed').el.clientHeight + 1")
        sizes = "['map', 'stage chart'].map(name => view(name).frame.bbox).flatMap(own => [own.width, own.height])"
        until(lambda sizes=sizes: min(ask(page, sizes)) > 270 and all_in_sight(page, 6), 20)


def test_distant_sites_and_a_map_that_was_panned(page, cluster, tmp_path):
    near = submit(row_of_tiles(tmp_path / "near", 2, 300), tmp_path / "first", client=cluster.client)
    near.wait(120)
    expect(page, f"Job {near.id}: done", within="summary")
    until(lambda: all_in_sight(page, 2))
    left, top, right, bottom = tile_boxes(page)[0]
    actions = pointer(page)
    actions.pointer_action.move_to_location(left + 10, top + 10).pointer_down()
    actions.pointer_action.move_by(50, 50).move_to_location(right - 10, bottom - 10).pointer_up()
    actions.perform()
    until(lambda: not all_in_sight(page, 2), 20)
    offsets = [[3000 * i + site, site, 0] for site in (10_000_000, 60_000_000) for i in (0, 1)]
    tiles = [write_las(tmp_path / f"{i}.laz", street(300)[0] + np.array(own)) for i, own in enumerate(offsets)]
    far = submit(tiles, tmp_path / "second", client=cluster.client)
    expect(page, f"Tiles of job {far.id} wide gaps are shortened")
    assert far.wait(120).ok and until(lambda: all_in_sight(page, 4), 20)


def test_a_job_that_waits_behind_another(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 5, 300)
    with holding(cluster, tiles[4]):
        with holding(cluster, *tiles[:2]):
            first = submit(tiles[:2], tmp_path / "first", client=cluster.client, halo=False)
            until(lambda: len(logged(tmp_path / "first", "tile_begun")) == 2)
            job = submit(tiles[3:], tmp_path / "second", client=cluster.client, halo=False)
            assert (
                " left"
                not in expect(page, f"Job {job.id}: waiting for a free worker", within="summary").partition(", in")[0]
            )
            time.sleep(2)
            released = time.time()
        text = expect(page, f"Job {job.id}: running, 1/2 tiles done", "s left", within="summary")
        # One of two equal tiles is done, so the time left is the time worked.
        assert float(re.search(r"([\d.]+) s left", text)[1]) < time.time() - released + 1.5
    assert first.wait(120).ok and job.wait(120).ok


def test_no_link_is_dead(page, cluster):
    site, links = cluster.url.removesuffix("lidar"), "[...document.links].map(link => link.href)"
    menu = ask(page, "[...document.querySelectorAll('.navbar > ul > li > a')].map(link => link.href)")
    page.find_element("link text", "Info").click()
    expect(page, "tls://127.0.0.1:")
    on_info = ask(page, links)
    page.get(next(link for link in on_info if "/worker/" in link))
    ours = {link for link in menu + on_info + ask(page, links) if link.startswith(site)}
    assert len(ours) > 10
    for link in ours:
        with urllib.request.urlopen(link) as response:
            assert response.status == 200


def eight_gpus():
    """GPU n is 12 n % busy, and uses 5 + 9 n GB."""
    return [
        WorkerState(
            f"tls://192.0.2.1:{40000 + n}",
            str(n),
            None,
            16,
            16,
            {
                "gpu_name": "NVIDIA H100 80GB HBM3",
                "gpu_utilization": 12 * n,
                "rmm": {"rmm-used": (5 + 9 * n) * 10**9, "rmm-total": 72 * 10**9},
            },
        )
        for n in range(8)
    ]


def test_eight_gpus_are_told_apart(browser, client, monkeypatch):
    scheduler_plugin.install(client)
    own = client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor
    monkeypatch.setattr(own, "_worker_states", eight_gpus)
    monkeypatch.setattr(monitor, "RATE_SECONDS", 1000)
    resize(browser, WIDTHS[0])
    browser.get(client.dashboard_link.replace("/status", "/lidar"))
    expect(browser, "8 workers with the GPU engine", "Utilisation")
    state = JobState("gpus", "", {}, [], 0, {})
    state.end()
    tile = replace(DONE, engine="gpu", seconds=dict.fromkeys(STAGES, 0.1))
    tiles = {
        n: replace(tile, worker=gpu.address, upload_bytes=n * 10**11, download_bytes=n * 10**12)
        for n, gpu in enumerate(eight_gpus())
    }
    scheduler_plugin.check_in(client, Update("", state.progress(), settled=tiles))
    expect(browser, "↓ 7.00 GB/s")
    rows = "below(view('workers').el).filter(own => own.matches('.worker:not(.heading)'))"
    for n, text in enumerate(ask(browser, f"{rows}.map(words)")):
        assert text.startswith(f"Worker {n} ")
        assert text.endswith(f"HBM3{12 * n}%{5 + 9 * n}.0 of 72 GB↑ 0.{n}0 GB/s↓ {n}.00 GB/s")
    tops = ask(browser, f"{rows}.map(row => [...row.querySelectorAll('svg')].map(own => own.getBBox().y))")
    assert np.shape(tops) == (8, 3) and (np.diff(tops, axis=0) < 0).all(), "the curves should share their scales"
    assert ask(browser, f"box({rows}[7]).bottom - box({rows}[0]).top") < 400
    for width in WIDTHS:
        assert_readable(browser, width)
        assert (
            min(
                ask(browser, "below(document.body).filter(own => own.matches('.gauge svg')).map(own => box(own).width)")
            )
            > 80
        )


def test_a_lost_connection_is_told(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 2, 300)
    with holding(cluster, tiles[1]):
        submit(tiles, tmp_path / "out", client=cluster.client, detach=True)
        expect(page, "running, 1/2 tiles done", "s left", within="summary")
        os.killpg(cluster.pid, signal.SIGSTOP)
        expect(page, "The connection to the cluster is lost")
        os.killpg(cluster.pid, signal.SIGCONT)
        until(lambda: "is lost" not in shown_text(page) and "s left" in shown_text(page, "summary"), 30)
        cluster.client.close()
        os.killpg(cluster.pid, signal.SIGKILL)
        expect(page, "The connection to the cluster is lost", "state unknown, 1/2 tiles finished")
    assert "running" not in shown_text(page, "summary") and "s left" not in shown_text(page, "summary")


def test_tiles_without_a_place_stand_below_the_others():
    boxes = [[500, 500, 510, 510], None, [math.nan] * 4, [9, 9, 0, 0], [0, 0, math.inf, 1], [510, 500, 520, 510]]
    drawn, shortened = arrange(boxes)
    assert not shortened and drawn[[0, 5]].tolist() == [[0, 0, 10, 10], [10, 0, 20, 10]]
    assert (drawn[1:5, 3] < 0).all() and len(np.unique(drawn, axis=0)) == 6 and arrange([])[0].shape == (0, 4)


@pytest.mark.parametrize(
    ("slow", "codec", "words"),
    [
        ("write", "gpu", "the disk"),
        ("decode", "host", "the host codec"),
        ("decode", "gpu", "the GPU"),
        ("download", "gpu", "transfers"),
    ],
)
def test_the_limit_in_words(slow, codec, words):
    seconds = dict.fromkeys(STAGES, 0.01) | {slow: 1}
    tile = replace(DONE, seconds=seconds, engine="gpu", decoder=codec, encoder=codec)
    assert bottleneck([tile]).startswith(f"Limited by {words}")


def test_the_history_is_bounded():
    own = monitor.Monitor(eight_gpus)
    for job in range(30):
        state = JobState(str(job), "", {}, [], 0, {})
        state.end()
        own.check_in("client", state.take_update(), False, False)
    for tile in range(700):
        own.check_in("client", Update("", state.progress(), settled={tile: DONE}), False, False)
        own.sample()
    assert len(own.jobs) == monitor.MAX_ENDED_JOBS and len(own.jobs["29"].recent) == monitor.MAX_RECENT_TILES
    assert [len(samples) for samples in own.samples.values()] == [monitor.MAX_SAMPLES] * 8


@pytest.mark.gpu
def test_real_gpu_figures_reach_the_page(tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 4, 500_000)

    def peak(field):
        return max((getattr(sample, field) for history in own.samples.values() for sample in list(history)), default=0)

    async def shown():
        page = Page(own)
        page.update()
        return [page.root.select_one({"name": name}) for name in ("summary", "workers", "stages")]

    with start_cluster(vram_limit="4GB", dashboard_address="127.0.0.1:0") as client:
        own, end = client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor, time.monotonic() + 60
        while time.monotonic() < end and not (peak("utilization") and peak("download_rate")):
            assert submit(tiles, tmp_path / "out", client=client, k=100, overwrite=True).wait().ok
        assert peak("utilization") > 0 and peak("upload_rate") > 0 and peak("download_rate") > 0
        summary, workers, stages = client.sync(shown)
    assert "GB/s" in summary.text and "with the GPU engine" in workers.text and "of 4 GB" in workers.text
    assert min(stages.data["upload"] + stages.data["download"]) > 0
