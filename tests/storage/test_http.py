"""The HTTP client, against a server that misbehaves."""

import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from lidar_dask import RequestError, storage
from lidar_dask.errors import TransferError
from lidar_dask.spec.url import Url, file_name, path_or_url
from lidar_dask.storage import pacing, retries, store_for

from ..servers import free_ports

DATA = np.random.default_rng(0).bytes(100_000)


@pytest.fixture
def url(web):
    (web.folder / "a b.laz").write_bytes(DATA)
    return Url(f"{web.url}/a b.laz?token=SECRET")


def downloaded(url):
    copy = store_for(url).download(url)
    return copy.read(0, copy.size + 1)


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_parts_of_a_file_and_all_of_it(web, url, ranges, lengths):
    web.ranges, web.lengths = ranges, lengths
    with store_for(url).open(url) as file:
        assert file.size == len(DATA)
        for offset, size in [(0, 10), (500, 30), (70_000, 100), (99_990, 100), (100_000, 5), (3, 0)]:
            assert file.read(offset, size) == DATA[offset : offset + size]
    assert downloaded(url) == DATA
    assert all(request.headers["User-Agent"].startswith("lidar-dask/") for request in web.requests)


def test_a_broken_transfer_is_continued(web, url):
    web.drop_after = 9000
    assert downloaded(url) == DATA and web.take_sent() == len(DATA)


def test_without_ranges_a_broken_transfer_is_repeated(web, url):
    web.ranges = False
    web.interfere = lambda request: setattr(web, "drop_after", 9000 if len(web.requests) < 3 else None)
    assert downloaded(url) == DATA and len(web.requests) == 3


def test_parts_of_two_files_are_never_joined(web, url):
    def replace(request):
        web.drop_after = 9000 if len(web.requests) == 1 else None
        (web.folder / request.name).write_bytes(DATA if len(web.requests) == 1 else DATA[::-1])

    web.interfere = replace
    assert downloaded(url) == DATA[::-1]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_thread(web, url, as_date):
    pause = formatdate(time.time() + 2, usegmt=True) if as_date else "0.5"
    web.interfere = lambda request: (429, {"Retry-After": pause}) if len(web.requests) == 1 else None
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(downloaded, url)
        while pacing._OWN_PACER._paces[web.url].held_until == 0:
            time.sleep(0.01)
        assert downloaded(url) == first.result() == DATA
    assert web.requests[1].time - web.requests[0].time >= 0.5


def test_the_rate_holds_for_all_threads(web, url):
    def download(number):
        with pacing.limited(20):
            return downloaded(url)

    start = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download, range(8)))
    assert web.requests[-1].time - start >= 7 / 20


def test_servers_elsewhere_have_a_rate_by_default():
    class Gate:
        def ask_turn(self, server, gap):
            gaps.append(gap)

    gaps = []
    with pacing.limited(None, Gate()):
        for url in ("https://tiles.invalid/a.laz", "http://127.0.0.1:1/a.laz", "s3://bucket/a.laz"):
            pacing.wait_for_turn(url)
    assert gaps[0] > 1 / 10 and gaps[1:] == [0, 0]


def test_pauses_grow_and_end(web, url, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0.02, 0.1))
    web.interfere = lambda request: (503, {})
    with pytest.raises(TransferError, match="keeps failing: it answers 503"):
        downloaded(url)
    first, second = (b.time - a.time for a, b in pairwise(web.requests))
    assert first >= 0.02 and second >= 0.1


def test_pauses_that_the_server_asks_for_use_up_no_tries(web, url):
    answers = [(429, {"Retry-After": "0"})] * len(retries.PAUSES) + [(503, {})]
    web.interfere = lambda request: answers.pop(0) if answers else None
    assert downloaded(url) == DATA


def test_a_pause_too_long_to_wait_for_is_still_kept(web, url, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.5)
    web.interfere = lambda request: (429, {"Retry-After": "3600"}) if len(web.requests) == 1 else None
    for _ in range(3):
        with pytest.raises(TransferError, match="asks for a pause of 60 min"):
            downloaded(url)
    assert len(web.requests) == 1
    time.sleep(0.5)
    assert downloaded(url) == DATA


def test_a_dead_server_is_soon_given_one_try_a_file(web, url):
    web.interfere = lambda request: (500, {})
    for _ in range(retries.FAILURES_OF_A_DEAD_SERVER + 1):
        web.requests.clear()
        with pytest.raises(TransferError):
            downloaded(url)
    web.interfere = lambda request: None
    assert len(web.requests) == 1 and downloaded(url) == DATA


@pytest.mark.parametrize(
    ("answer", "words"),
    [((404, {}), "no such file"), ((403, {}), "fresh one"), ((302, {"Location": "/x?token=SECRET"}), "redirects")],
)
def test_refusals_name_the_cure_and_no_token(web, url, answer, words):
    web.interfere = lambda request: answer
    with pytest.raises(TransferError, match=words) as raised:
        downloaded(url)
    assert "SECRET" not in str(raised.value) and raised.value.__context__ is None


def test_no_connection(web):
    with pytest.raises(TransferError, match="no connection can be made") as raised:
        downloaded(Url(f"http://me:SECRET@127.0.0.1:{free_ports(1)[0]}/a.laz?token=SECRET"))
    assert "SECRET" not in str(raised.value)


def test_a_redirect_and_a_password(web, url):
    web.interfere = lambda request: (302, {"Location": "/a%20b.laz"}) if request.name == "old.laz" else None
    assert downloaded(Url(web.url.replace("//", "//me:word@") + "/old.laz")) == DATA
    assert web.requests[0].headers["Authorization"] == "Basic bWU6d29yZA=="


@pytest.mark.parametrize(("validator", "token"), [("ETag", None), ("Last-Modified", None), ("ETag", "SECRET")])
def test_stamps(web, url, validator, token):
    web.validator, web.token, path, store = validator, token, web.folder / "a b.laz", store_for(url)
    if validator == "Last-Modified":
        assert store.stat(url).stamp == "", "it could change again within the same second"
    os.utime(path, (1e9, 1e9))
    stamp = store.stat(url).stamp
    assert web.take_sent() <= 2 and stamp and stamp == store.download(url).stamp
    path.write_bytes(DATA[::-1])
    os.utime(path, (2e8, 2e8))
    assert store.stat(url).stamp not in ("", stamp)


@pytest.mark.parametrize(
    ("given", "shown", "name"),
    [
        ("HTTPS://me:SECRET@h.invalid/a/t%201.laz?sig=SECRET#SECRET", "https://h.invalid/a/t%201.laz", "t 1.laz"),
        ("https://h.invalid/t.laz;jsessionid=SECRET", "https://h.invalid/t.laz", "t.laz"),
        ("https://h.invalid/get?key=SECRET&file=a/t.laz", "https://h.invalid/get?file=a/t.laz", "t.laz"),
        ("https://h.invalid/..%2F..%2Ft.laz", "https://h.invalid/..%2F..%2Ft.laz", "t.laz"),
        ("s3://bucket/t?.laz", "s3://bucket/t?.laz", "t?.laz"),
        (Path("s3://bucket/t.laz"), "s3://bucket/t.laz", "t.laz"),
        ("file:///data/t%201.laz", "/data/t 1.laz", "t 1.laz"),
    ],
)
def test_the_text_of_a_url(given, shown, name):
    url = pickle.loads(pickle.dumps(path_or_url(given)))
    assert (url, file_name(url)) == (shown, name) and "SECRET" not in repr([url])
    assert "SECRET" not in str(given) or "SECRET" in url.full


def test_refused_urls(monkeypatch):
    for url, words in (
        ("gs://me:SECRET@bucket/t.laz?SECRET", "gs:// is not supported"),
        ("https://me:SEC/RET@h.invalid/t.laz", "not a valid URL"),
        ("s3://key:SEC/RET@bucket/t.laz", "AWS_ACCESS_KEY_ID"),
    ):
        with pytest.raises(RequestError, match=words) as raised:
            store_for(path_or_url(url))
        assert "SEC" not in str(raised.value).replace("AWS_SECRET", "")
    storage._remote_store.cache_clear()
    monkeypatch.delitem(sys.modules, "lidar_dask.storage.http", raising=False)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(RequestError, match=r'pip install "\.\[remote\]"'):
        store_for("http://127.0.0.1/t.laz")
