"""Inputs and outputs in a bucket, against SeaweedFS."""

import json

import numpy as np
import pytest

from lidar_dask import Report, RequestError, storage, submit
from lidar_dask.cli import main
from lidar_dask.errors import OutputError, TransferError
from lidar_dask.storage import store_for
from lidar_dask.storage.store import Life

from ..processes import row_of_tiles
from ..servers import leave_upload, unfinished_uploads, write

pytestmark = pytest.mark.slow  # SeaweedFS takes its first write only after some 15 s
DATA = np.random.default_rng(0).bytes(11 << 20)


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
    assert s3.cat(url) == DATA and s3.find(folder) == [url[5:]] and not unfinished_uploads(s3, folder)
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


def test_the_next_job_takes_over_from_a_dead_one_and_clears_only_its_uploads(s3, folder):
    leave_upload(folder, "a/t.laz", DATA)
    others = ["a/t.laz", "b/t.laz", "backup.tar.gz", "film.mp4", "index.json", "t.laz", "table.parquet"]
    for name in others:
        s3.call_s3("create_multipart_upload", Bucket="survey", Key=f"{folder[12:]}/{name}")
    assert unfinished_uploads(s3, folder) == ["a/t.laz", *others]
    claim = store_for(folder).claim(folder, "next")
    assert unfinished_uploads(s3, folder) == others and s3.find(folder) == [f"{folder[5:]}/.lidar-dask.lock"]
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


def put(s3, url, data):
    """s3fs would take brackets for a pattern."""
    s3.call_s3("put_object", Bucket="survey", Key=url.removeprefix("s3://survey/"), Body=data)


def test_a_name_with_brackets_that_exists_is_no_pattern(s3, folder):
    lot, store, suffixes = f"{folder}/lot[2021]", store_for(folder), (".laz",)
    for url in (f"{lot}/t.laz", f"{lot}/u[1].laz", f"{lot}/u1.laz", f"{lot}/a/t.laz", f"{folder}/lot2/t.laz"):
        put(s3, url, b"")
    assert store.find(lot, suffixes) == store.find(f"{lot}/*.laz", suffixes)
    assert store.find(lot, suffixes) == [f"{lot}/t.laz", f"{lot}/u1.laz", f"{lot}/u[1].laz"]
    assert store.find(f"{lot}/u[1].laz", suffixes) == [f"{lot}/u[1].laz"]
    assert store.find(f"{folder}/lot[23]/t.laz", suffixes) == [f"{folder}/lot2/t.laz"]
    assert store.find(f"{folder}/run[1]", suffixes) == store.find(f"{lot}/*/", suffixes) == []


def test_jobs_in_folders_with_brackets(s3, folder, run, tmp_path):
    lot, out = f"{folder}/lot[2021]", f"{folder}/run[1]"
    a, b = row_of_tiles(tmp_path / "in", 2, 100)
    put(s3, f"{lot}/{a.name}", a.read_bytes())
    put(s3, f"{lot}/sub/{b.name}", b.read_bytes())
    assert "add --recursive" in str(run(lot, out, features="planarity"))
    assert run(f"{lot}/sub", out, features="planarity").tiles[0]["missing_neighbors"] == [a.name]
    report = run(lot, f"{lot}/run[2]", features="planarity", recursive=True)
    assert list(map(str, report.outputs)) == [f"{lot}/run[2]/{a.name}", f"{lot}/run[2]/sub/{b.name}"]
    assert submit(lot, f"{lot}/run[2]", features="planarity", recursive=True, dry_run=True).forecast.up_to_date == 2


@pytest.mark.parametrize("spelling", ["/raw", "./raw", "other/../raw", "raw/.", "raw/sub/.."])
def test_no_spelling_of_a_folder_lets_an_input_be_replaced(s3, folder, run, tmp_path, spelling):
    data = row_of_tiles(tmp_path / "in", 1, 50)[0].read_bytes()
    s3.pipe(f"{folder}/raw/t.laz", data)
    with pytest.raises(RequestError, match=r"single slashes|is one of the inputs"):
        run(f"{folder}/raw/t.laz", f"{folder}/{spelling}", overwrite=True)
    assert s3.cat(f"{folder}/raw/t.laz") == data


def test_two_spellings_of_an_input_are_one_tile(s3, folder, tmp_path):
    s3.pipe(f"{folder}/t.laz", row_of_tiles(tmp_path / "in", 1, 50)[0].read_bytes())
    assert submit([f"{folder}/t.laz", f"{folder}//t.laz"], tmp_path / "out", dry_run=True).forecast.to_do == 1
    with pytest.raises(RequestError, match="is one of the inputs"):
        submit(f"{folder}//t.laz", folder, overwrite=True, dry_run=True)


def test_lists_in_a_bucket(s3, folder, tmp_path):
    s3.pipe(f"{folder}/t.laz", row_of_tiles(tmp_path / "in", 1, 50)[0].read_bytes())
    for name, href in (("good", "./t.laz"), ("bad", "./")):
        s3.pipe(f"{folder}/{name}.vpc", json.dumps({"features": [{"assets": {"data": {"href": href}}}]}).encode())
    s3.pipe(f"{folder}/list.txt", b"localhost/t.laz?token=SECRET&file=t.laz")
    assert submit(f"{folder}/good.vpc", tmp_path / "out", dry_run=True).forecast.to_do == 1
    for name, words in ((f"{folder}/bad.vpc", "feature 1: ./ names no"), (f"@{folder}/list.txt", "line 1: .* broken")):
        with pytest.raises(RequestError, match=words) as raised:
            submit(name, tmp_path / "out", dry_run=True)
        assert "SECRET" not in str(raised.value)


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
