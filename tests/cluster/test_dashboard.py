"""The page /lidar, in a real browser. Its tests share one cluster, which the last of them kills."""

import json
import os
import re
import shutil
import signal
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest

from lidar_dask import RequestError, classify, connect, submit, train
from lidar_dask.cluster import monitor, scheduler_plugin
from lidar_dask.cluster.dashboard import visitors
from lidar_dask.cluster.dashboard.connection import LOST_MILLISECONDS
from lidar_dask.cluster.launch import dashboard_of
from lidar_dask.formats.crs.decision import NO_CRS
from lidar_dask.jobs import driver
from lidar_dask.learning import fit
from lidar_dask.machine.metrics import STAGES
from lidar_dask.reporting.update import Update

from ..browser import Relay, ask, open_browser, resize, shown_text
from ..clouds import street, write_las
from ..lasfiles import Raw, patch
from ..learning.conftest import SMALL, write_street
from ..processes import logged, meddling, row_of_tiles, serving, started, until
from ..reporting.test_state import state_of
from .test_dashboard_parts import DONE, eight_gpus

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Note on")]
HOSTILE = "<img src=x onerror=document.title=1>"
LAST_UPDATE = "Bokeh.documents[0].roots()[0].tags[0]"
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
        release(cluster, *tiles)


def release(cluster, *tiles):
    for tile in tiles:
        (cluster.holds / tile.name).unlink(missing_ok=True)


def expect(browser, *phrases, within=None):
    """Waits for the page to show them all, and returns its text."""
    deadline = time.monotonic() + 120
    while (text := shown_text(browser, within)) is None or not all(phrase in text for phrase in phrases):
        assert time.monotonic() < deadline, text
        time.sleep(0.2)
    return text


def wait_for_updates(browser):
    """Until the scheduler has sent the page two more."""
    for _ in range(2):
        before = ask(browser, LAST_UPDATE)
        until(lambda before=before: ask(browser, LAST_UPDATE) != before, 30)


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


def gestures(browser):
    from selenium.webdriver import ActionChains

    return ActionChains(browser, duration=50)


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
        expect(page, job.id, "Running", "points/s", "left", HOSTILE, within="summary")
        text = expect(page, "Limited by", within="pace")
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
    expect(page, f"Tiles of job {jobs[-1].id}", *(f"Job {job.id} (submit: " for job in jobs))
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
        expect(page, job.id, "Running", within="summary")
        until(lambda: states(page).count("running") == 2)
        job.cancel()
        expect(page, "Stopping (the job was cancelled), 0/5 tiles done", within="summary")
    report = job.wait(120)
    assert report.to_dict()["stopped"] == "the job was cancelled."
    expect(page, "Stopped (the job was cancelled), 2/5 tiles done, 3 left to do", within="summary")
    words = {"pending": "not started", "done": "done", "kept": "already up to date"}
    until(lambda: states(page) == [words[tile["status"]] for tile in report.tiles], 20)
    report = submit(tiles, tmp_path / "out", client=cluster.client).wait(120)
    expect(page, "Done, 5/5 tiles ready (3 done, 2 already up to date)", within="summary")
    until(lambda: states(page) == [words[tile["status"]] for tile in report.tiles], 20)


def test_a_truncated_tile_and_its_seams_at_every_width(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / ("long_name_" * 12), 6, 300)
    cut_short(tiles[2])
    report = submit(tiles, tiles[0].parent / "out", client=cluster.client).wait(120)
    expect(page, "Ended with failures, 5/6 tiles done, 1 failed, 2 with a seam", within="summary")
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
    expect(page, near.id, "Done", within="summary")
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
    with holding(cluster, *tiles[:2]):
        first = submit(tiles[:2], tmp_path / "first", client=cluster.client, halo=False)
        until(lambda: len(logged(tmp_path / "first", "tile_begun")) == 2)
        job = submit(tiles[3:], tmp_path / "second", client=cluster.client, halo=False)
        assert " left" not in expect(page, job.id, "Waiting for a free worker", within="summary")
    assert first.wait(120).ok and job.wait(120).ok


def test_jobs_that_share_a_worker_give_no_estimate(page, cluster, tmp_path):
    other, *tiles = row_of_tiles(tmp_path / "in", 5, 300)
    with holding(cluster, other, *tiles):
        first = submit(other, tmp_path / "first", client=cluster.client)
        until(lambda: logged(tmp_path / "first", "tile_begun"))
        job = submit(tiles, tmp_path / "second", client=cluster.client, halo=False)
        begun = until(lambda: logged(tmp_path / "second", "tile_begun"))
        release(cluster, tmp_path / begun[0]["tile"])
        text = expect(page, job.id, "1/4 tiles done", "sharing the workers with another job", within="summary")
        assert " left" not in text and job.progress()["seconds_left"] is None
        release(cluster, other)
        assert first.wait(120).ok
        until(lambda: "sharing" not in shown_text(page, "summary"), 30)
        assert " left" not in shown_text(page, "summary"), "its pace so far was that of a shared worker"
    assert job.wait(120).ok


def test_the_page_stays_with_the_newest_job_when_it_fails(page, cluster, tmp_path):
    slow, damaged = row_of_tiles(tmp_path / "in", 2, 300)
    cut_short(damaged)
    with holding(cluster, slow):
        older = submit(slow, tmp_path / "older", client=cluster.client)
        expect(page, older.id, "Running", within="summary")
        newest = submit(damaged, tmp_path / "newest", client=cluster.client)
        error = newest.wait(120).failed[0]["error"]
        expect(page, newest.id, "Ended with failures", within="summary")
        wait_for_updates(page)
        assert newest.id in shown_text(page, "summary") and error in shown_text(page, "failed")
        assert re.match(f"Other jobsJob {older.id} .*?Running", shown_text(page, "other jobs"))
    assert older.wait(120).ok


def test_a_reload_keeps_the_job_and_an_update_keeps_the_selection(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 4, 300)
    with holding(cluster, tiles[1], tiles[3]):
        jobs = [submit(tiles[n : n + 2], tmp_path / str(n), client=cluster.client, halo=False) for n in (0, 2)]
        until(lambda: all(job.progress()["done"] for job in jobs))  # their rates now change with every update
        expect(page, jobs[1].id, within="summary")
        choose(page, jobs[0].id)
        expect(page, jobs[0].id, within="summary")
        page.refresh()
        assert jobs[0].id in expect(page, "points/s", within="summary")
        for job, block in zip(jobs, ("summary", "other jobs"), strict=True):
            name = ask(page, f"below(view('{block}').el).find(own => own.matches('b'))")
            gestures(page).move_to_element_with_offset(name, 15, 0).double_click().perform()
            before = shown_text(page, block)
            until(lambda block=block, before=before: shown_text(page, block) != before, 30)
            wait_for_updates(page)
            assert ask(page, "getSelection().toString()").strip() == job.id
    assert all(job.wait(120).ok for job in jobs)
    choose(page, "newest")
    until(lambda: page.current_url == cluster.url, 20)


def test_the_bare_address_leads_to_our_page(page, cluster):
    page.get(cluster.url.removesuffix("lidar"))
    expect(page, "CPU engine")
    assert page.current_url == cluster.url


def test_notes_are_shown_as_text(page, cluster, tmp_path):
    tiles = [write_las(tmp_path / name, street(300)[0], crs=None) for name in (f"{HOSTILE}.laz", "slow.laz")]
    with holding(cluster, tiles[1]):
        job = submit(tiles, tmp_path / "out", client=cluster.client, halo=False)
        expect(page, job.id, "Running, 1/2 tiles done", "with 1 note", within="summary")
        expect(page, f"Note on {HOSTILE}.laz: {NO_CRS}", within="notes")
    notes = [line for line in str(job.wait(120)).splitlines() if line.startswith("Note")]
    expect(page, "Done, 2/2 tiles done", within="summary")
    assert NO_CRS in expect(page, *notes, within="notes") and page.title == "lidar-dask"
    for width in WIDTHS:
        assert_readable(page, width)


def test_the_page_catches_up_after_a_tunnel_drops(page, cluster, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 2, 300)
    with Relay(urlsplit(cluster.url).port) as relay:
        with holding(cluster, tiles[1]):
            job = submit(tiles, tmp_path / "out", client=cluster.client)
            page.get(f"http://127.0.0.1:{relay.port}/lidar")
            expect(page, job.id, "Running, 1/2 tiles done", within="summary")
            relay.cut()
        assert job.wait(120).ok
        time.sleep(3)
        relay.mend()
        expect(page, job.id, "Done, 2/2 tiles done", within="summary")
        until(lambda: states(page) == ["done", "done"], 20)
        assert "is lost" not in shown_text(page)
        page.get("about:blank")


@contextmanager
def training(monkeypatch, *arguments, **options):
    """Runs `train` beside the test. Its fits wait until the block ends."""
    may_fit, real = threading.Event(), fit.fit
    monkeypatch.setattr(fit, "fit", lambda *arguments: may_fit.wait(120) and real(*arguments))
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(train, *arguments, **SMALL, **options)
        finally:
            may_fit.set()


def test_train_samples_then_fits_and_classify_names_its_model(page, cluster, tmp_path, monkeypatch):
    tile, model = write_street(tmp_path / "labelled.laz"), tmp_path / f"{HOSTILE}.model"
    with holding(cluster, tile), training(monkeypatch, tile, model, classes="2,5,6", client=cluster.client) as result:
        expect(page, "(train: ", "Sampling, 0/1 tiles done", f"The model is to be {model}", within="summary")
        release(cluster, tile)
        fitting = expect(page, "Finishing (Fitting a trial model", "1/1 tiles done", within="summary")
        assert "samples-" not in shown_text(page) and not model.exists()
    result.result()
    done = expect(page, "Done, 1/1 tiles done", f"The model is {model}", within="summary")
    assert re.findall(r"[\d,]+ points/s", done) == re.findall(r"[\d,]+ points/s", fitting) != []
    assert "samples-" not in shown_text(page) and "Outputs" not in done
    job = classify(tile, tmp_path / "out", model=model, client=cluster.client)
    phrases = (f"Job {job.id} (classify: classes 2", f"Outputs are in {tmp_path / 'out'}", f"The model is {model}")
    expect(page, *phrases, within="summary")
    assert job.wait(120).ok and page.title == "lidar-dask"
    job = submit(tile, tmp_path / "features", client=cluster.client)
    assert "The model" not in expect(page, f"Job {job.id} (submit: ", within="summary")
    assert job.wait(120).ok


def test_a_train_job_that_fails_shows_the_cause(page, cluster, tmp_path):
    with pytest.raises(RequestError, match="Class 9") as error:
        train(write_street(tmp_path / "a.laz"), tmp_path / "m", classes="2,9", client=cluster.client, **SMALL)
    cause = str(error.value).removesuffix(".")
    expect(page, f"Failed ({cause})", f"It ended without saving {tmp_path / 'm'}", within="summary")
    assert cause in ask(page, "words(below(view('summary').el).find(own => own.matches('.bad')))")


def test_a_job_is_watched_to_the_end_of_its_own_cluster(browser, tmp_path):
    tiles, holds = row_of_tiles(tmp_path / "in", 3, 300), tmp_path / "hold"
    options = ("-o", tmp_path / "out", "--device", "cpu", "--tiles-in-flight", 2, "--dashboard-address", "127.0.0.1:0")
    env = meddling(holds, HOLD)
    (holds / tiles[2].name).touch()
    with started("submit", *tiles, *options, log=tmp_path / "log", env=env) as job:
        browser.get(until(lambda: re.search(r"Dashboard: (\S+)\n", job.output()), process=job)[1])
        expect(browser, "Running, 2/3 tiles done", within="summary")
        (holds / tiles[2].name).unlink()
        assert job.wait(120) == 0 and "Traceback" not in job.output(), job.output()
    expect(browser, "Done, 3/3 tiles done", "The cluster ended with job")
    time.sleep(LOST_MILLISECONDS / 1000 + 1)
    assert "is lost" not in shown_text(browser) and states(browser) == ["done"] * 3


def test_a_job_closes_its_own_cluster_before_a_long_last_step(browser, tmp_path, monkeypatch):
    tile, watched, real = write_street(tmp_path / "a.laz"), threading.Event(), driver.run_job

    def run_once_watched(plan, ledger, submitter):
        browser.get(dashboard_of(submitter._client))
        expect(browser, plan.id, within="summary")
        watched.set()
        real(plan, ledger, submitter)

    monkeypatch.setattr(driver, "run_job", run_once_watched)
    monkeypatch.setattr(visitors, "LAST_WORD_SECONDS", 1000)  # so only the browser's answer lets the cluster close
    with training(monkeypatch, tile, tmp_path / "m", classes="2,5,6", dashboard_address="127.0.0.1:0") as result:
        assert watched.wait(120)
        text = expect(
            browser, "has closed its cluster", "The job goes on", "When the cluster ended: finishing (Fitting"
        )
        assert "killed" not in text and "is lost" not in text and f"The model is to be {tmp_path / 'm'}" in text
    assert result.result().path.exists()


@pytest.mark.parametrize(("name", "width"), [("status", 950), ("status", 680), ("status", 400), ("lidar", 400)])
def test_the_menu_leaves_the_page_usable(page, cluster, name, width):
    menu, more, plot = (f"document.querySelector('.{part}')" for part in ("navbar", "dropdown a", "dropdown-content a"))
    content, address = "document.querySelector('.content')", cluster.url.replace("lidar", name)
    resize(page, width)
    page.get(address)
    until(lambda: ask(page, f"below({content}).some(own => own.matches('canvas, h3') && box(own).height > 10)"))
    assert ask(page, f"box({menu}).height < 60 && box({menu}).bottom <= box({content}).top")
    assert name == "lidar" or ask(page, f"box({content}).height > 900 && box({content}).bottom <= innerHeight")
    if width < 800:
        page.find_element("css selector", "#navbar-toggle-icon a").click()
    gestures(page).move_to_element(ask(page, more)).pause(0.2).click().perform()
    assert page.current_url == address and len(page.window_handles) == 1
    assert ask(page, f"box({plot}).top >= box({more}).bottom - 2 && box({plot}).right <= innerWidth")
    wanted = ask(page, f"{plot}.href")
    gestures(page).move_to_element(ask(page, plot)).click().perform()
    until(lambda: page.current_url == wanted, 20)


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


def test_eight_gpus_are_told_apart(browser, client, monkeypatch):
    scheduler_plugin.install(client)
    own = client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor
    monkeypatch.setattr(own, "_worker_states", eight_gpus)
    monkeypatch.setattr(monitor, "RATE_SECONDS", 1000)
    resize(browser, WIDTHS[0])
    browser.get(client.dashboard_link.replace("/status", "/lidar"))
    expect(browser, "8 workers with the GPU engine", "Utilisation")
    state = state_of([])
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
        expect(page, "Running, 1/2 tiles done", "s left", within="summary")
        os.killpg(cluster.pid, signal.SIGSTOP)
        expect(page, "The connection to the cluster is lost")
        os.killpg(cluster.pid, signal.SIGCONT)
        until(lambda: "is lost" not in shown_text(page) and "s left" in shown_text(page, "summary"), 30)
        cluster.client.close()
        os.killpg(cluster.pid, signal.SIGKILL)
        expect(page, "The connection to the cluster is lost", "State unknown, 1/2 tiles finished")
    assert "Running" not in shown_text(page, "summary") and "s left" not in shown_text(page, "summary")
