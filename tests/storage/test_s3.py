"""Inputs and outputs in a bucket, against SeaweedFS."""

import itertools

import numpy as np
import pytest

from lidar_dask import Report, RequestError, storage
from lidar_dask.cli import main
from lidar_dask.errors import OutputError, TransferError
from lidar_dask.storage import store_for
from lidar_dask.storage.store import Life

from ..processes import row_of_tiles
from ..servers import seaweed

DATA = np.random.default_rng(0).bytes(11 << 20)
SERIAL = itertools.count()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs", reason="needs the extra `remote`")
    with seaweed(tmp_path_factory.mktemp("s3")) as system:
        yield system


@pytest.fixture
def folder(s3, monkeypatch):
    monkeypatch.setattr("lidar_dask.storage.lease.PULSE_SECONDS", 0.1)
    monkeypatch.setattr("lidar_dask.storage.lease.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("lidar_dask.storage.s3.PART_BYTES", 5 << 20)
    return f"s3://survey/{next(SERIAL)}"


def write(url, job, data=b"points"):
    with store_for(url).create(url, job) as file:
        file.write(0, [data])


def uploads(s3, folder):
    keys = (f"s3://survey/{own['Key']}" for own in s3.list_multipart_uploads("survey"))
    return sorted(key.removeprefix(f"{folder}/") for key in keys if key.startswith(f"{folder}/"))


def test_an_output_appears_whole_or_not_at_all(s3, folder):
    store, url = store_for(folder), f"{folder}/a/t.laz"
    claim = store.claim(folder, "job", ["a"])
    with pytest.raises(ZeroDivisionError), store.create(url, "job") as file:
        file.write(0, [DATA[: 1 // 0]])
    assert claim.exclusive and store.stat(url) is None
    write(url, "job", DATA)
    claim.release()
    for data in (b"late", DATA[::-1]):
        with pytest.raises(OutputError, match="no longer has the folder's lock"):
            write(url, "job", data)
    assert s3.cat(url) == DATA and s3.find(folder) == [url[5:]] and not uploads(s3, folder)
    copy = store.download(url)
    assert copy.read(0, copy.size) == DATA and copy.stamp == store.stat(url).stamp != ""


def test_a_second_job_is_kept_out(folder):
    store = store_for(folder)
    claim = store.claim(folder, "first", ["a"])
    assert store.claimants(folder) == ["first"] and store.probe_claim(folder, "first") == Life.ALIVE
    for other in (folder, f"{folder}/a"):
        with pytest.raises(RequestError, match=r"Another job is writing .*job first"):
            store.claim(other, "second")
    store.claim(f"{folder}/b", "beside").release()
    claim.release()
    assert store.claimants(folder) == store.claimants(f"{folder}/a") == []


def test_the_next_job_takes_over_from_a_dead_one_and_clears_its_uploads(s3, folder):
    store = store_for(folder)
    store.claim(folder, "dead", ["a"])._stop_pulse()
    for name in ("t.laz", "a/t.laz", "b/t.laz", "film.mp4"):
        s3.call_s3("create_multipart_upload", Bucket="survey", Key=f"{folder[12:]}/{name}")
    claim = store.claim(folder, "next")
    assert uploads(s3, folder) == ["b/t.laz", "film.mp4"]
    with pytest.raises(OutputError):
        write(f"{folder}/t.laz", "dead")
    claim.release()


def test_finding_tiles(s3, folder):
    s3.pipe({f"{folder}/{name}": b"" for name in ("t1.laz", "t2.LAS", "x.txt", ".t.laz", "a/t.laz", "a/b/t.laz")})
    store, suffixes = store_for(folder), (".laz", ".las")
    assert (
        store.find(folder, suffixes) == store.find(f"{folder}/t*", suffixes) == [f"{folder}/t1.laz", f"{folder}/t2.LAS"]
    )
    assert store.find(f"{folder}/*/t.laz", suffixes) == [f"{folder}/a/t.laz"]
    assert sorted(store.walk(folder, suffixes, lambda name: True)) == ["a/b/t.laz", "a/t.laz"]
    assert list(store.walk(folder, suffixes, lambda name: name != "a/b")) == ["a/t.laz"]
    with store.open(f"{folder}/t1.laz") as file:
        assert file.size == 0


def test_without_credentials_only_public_buckets_are_read(s3, folder, monkeypatch):
    s3.pipe({"public/t.laz": b"points", f"{folder}/t.laz": b"points"})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    store = storage._remote_store.__wrapped__(True)
    assert store.download("s3://public/t.laz").read(0, 10) == b"points"
    with pytest.raises(TransferError, match="No credentials were found"):
        store.download(f"{folder}/t.laz")
    with pytest.raises(RequestError, match=r"cannot be written.*No credentials"):
        store.claim("s3://public/out", "job")


@pytest.mark.parametrize("format", ["laz", "parquet"])
def test_a_job_from_a_bucket_to_a_bucket(s3, folder, run, tmp_path, capsys, format):
    a, b, c = row_of_tiles(tmp_path / "in", 3, 200)
    (tmp_path / "in" / "sub").mkdir()
    c.rename(tmp_path / "in" / "sub" / a.name)
    names = [a.name, b.name, f"sub/{a.name}"]
    s3.pipe({f"{folder}/{name}": (tmp_path / "in" / name).read_bytes() for name in names})
    options = {"features": "planarity", "recursive": True, "format": format}
    report, local = run(folder, f"{folder}/out/", **options), run(tmp_path / "in", **options)
    assert sorted(map(s3.cat, report.outputs)) == sorted(path.read_bytes() for path in local.outputs)
    assert report.ok and Report.load(f"{folder}/out").to_dict() == report.to_dict()
    resumed = run(folder, f"{folder}/out", **options)
    assert [(tile["status"], tile["seconds"]) for tile in resumed.tiles] == [("kept", {})] * 3
    assert main(["status", f"{folder}/out"]) == 0 and f"{resumed.to_dict()['job']}: done" in capsys.readouterr().out
    assert s3.cat(f"{folder}/out/_log.jsonl").count(b"job_ended") == 2
    with pytest.raises(RequestError, match="other settings"):
        run(folder, f"{folder}/out", k=7, **options)
    with pytest.raises(RequestError, match="no such bucket"):
        run(folder, "s3://none/out", **options)


def test_a_huge_file_keeps_its_parts_in_the_bucket_for_a_while(s3, folder, run, tmp_path):
    (tile,) = row_of_tiles(tmp_path / "in", 1, 1000)
    s3.pipe({f"{folder}/{tile.name}": tile.read_bytes(), f"{folder}/out/.lidar-dask-dead-0-0.partial": b"left over"})
    report, local = (run(*job, features="planarity", part_size=400) for job in ([folder, f"{folder}/out"], [tile]))
    assert s3.cat(report.outputs[0]) == local.outputs[0].read_bytes() and "in parts" in str(report.tiles[0]["notes"])
    assert not [key for key in s3.find(folder) if key.endswith(".partial")]
