"""The page /lidar, in a real browser, against a running job."""

import json
import os
import shutil
import time
from dataclasses import replace

import pytest

from lidar_dask import connect, start_cluster, submit
from lidar_dask.cluster import monitor, scheduler_plugin
from lidar_dask.cluster.dashboard import Page, bottleneck
from lidar_dask.machine.metrics import STAGES
from lidar_dask.reporting.records import Status, TileRecord
from lidar_dask.reporting.state import JobState
from lidar_dask.reporting.update import Update

from ..lasfiles import Raw, patch
from ..processes import meddling, row_of_tiles, serving, until

MODEL = "Bokeh.documents[0].get_model_by_name"
DONE = TileRecord(input="a.laz", output="b.laz", context=False, points=1, status=Status.DONE)
HOSTILE = "<img src=x onerror=document.title=1>"


def open_browser():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ("headless", "window-size=1400,900", *quiet.split(), *(["no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    with open_browser() as browser:
        yield browser


def shown_text(browser):
    """Bokeh draws into shadow roots."""
    return browser.execute_script(
        "const all = node => [...(node.shadowRoot ? [node.shadowRoot] : []), ...node.childNodes]"
        ".filter(child => !['STYLE', 'SCRIPT'].includes(child.nodeName))"
        ".map(child => child.nodeType == 3 ? child.data : all(child)).join(' '); return all(document.body)"
    )


def test_the_page_follows_a_job(browser, tmp_path):
    from selenium.webdriver import ActionChains

    tiles = row_of_tiles(tmp_path / "in", 9, 300)
    tiles[0] = patch(tiles[0], Raw(tiles[0]).start + 38, "<I", 1).rename(tiles[0].with_name(f"{HOSTILE}.laz"))
    held = """
while task == "enrich" and len(list(here.parent.glob("<*/*.laz"))) > 1 and not (here / "go").exists():
    time.sleep(0.05)
"""
    with (
        serving(tmp_path, "--device", "cpu", env=meddling(tmp_path / "meddle", held)) as cluster,
        connect(cluster.file) as client,
    ):
        browser.get(json.loads(cluster.file.read_text())["dashboard"].replace("/lidar", "/status"))
        browser.find_element("link text", "Lidar").click()
        until(lambda: "No job has run yet" in shown_text(browser), 60)
        job = submit(tiles, tmp_path / HOSTILE, client=client)

        def states():
            return set(browser.execute_script(f"return {MODEL}('tiles').data.status"))

        until(lambda: states() == {"waiting", "running", "done", "failed"}, 60)
        text = shown_text(browser)
        assert all(words in text for words in ("points/s", "left", "Limited by", HOSTILE)) and "uploads" not in text
        assert not browser.execute_script(f"return {MODEL}('gauges').visible")
        assert min(browser.execute_script(f"return {MODEL}('stages').data['search and features']")) > 0

        x, y = browser.execute_script(
            f"const view = Bokeh.index.find_one({MODEL}('map')), box = view.el.getBoundingClientRect();"
            "return [box.x + view.frame.x_scale.compute(700015), box.y + view.frame.y_scale.compute(6600015)]"
        )
        actions = ActionChains(browser)
        actions.w3c_actions.pointer_action.move_to_location(x, y)
        actions.perform()
        until(lambda: f"{HOSTILE}.laz" in (text := shown_text(browser)) and "damaged" in text, 20)

        (tmp_path / "meddle" / "go").touch()
        job.wait()
        until(lambda: states() == {"done", "failed"}, 30)
        assert browser.title == "lidar-dask" and not browser.get_log("browser")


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


def test_the_history_is_bounded(client):
    scheduler_plugin.install(client)
    for job in range(30):
        state = JobState(str(job), "", {}, [], 0, {0: DONE}, ended=time.time())
        scheduler_plugin.check_in(client, state.take_update())
    for tile in range(100):
        scheduler_plugin.check_in(client, Update("", state.progress(), settled={tile: DONE}))
    jobs = client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor.jobs
    assert len(jobs) == monitor.MAX_ENDED_JOBS and len(jobs["29"].recent) == monitor.MAX_RECENT_TILES


@pytest.mark.gpu
def test_real_gpu_figures_reach_the_page(tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 4, 500_000)
    with start_cluster(vram_limit="4GB", dashboard_address="127.0.0.1:0") as client:
        page, end = Page(client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor), time.monotonic() + 60
        while time.monotonic() < end and not (page._summary.text and max(page._gpus.data["busy"][0]) > 0):
            assert submit(tiles, tmp_path / "out", client=client, k=100, overwrite=True).wait().ok
            client.sync(_updated, page)
    assert page._gauges.visible and max(page._gpus.data["busy"][0]) > 0 and "GB/s" in page._summary.text
    assert min(page._stages.data["upload"] + page._stages.data["download"]) > 0


async def _updated(page):
    page.update()
