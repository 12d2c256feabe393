"""What other servers do differently, each put in front of SeaweedFS, in plain HTTP and over TLS."""

import base64
import gzip
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("s3fs", reason="needs the extra `remote`")

import aiohttp.connector

from lidar_dask import RequestError, storage, submit
from lidar_dask.errors import OutputError, TransferError
from lidar_dask.storage import bucket, remote, retries, store_for
from lidar_dask.storage.store import Life

from ..processes import row_of_tiles, until
from ..proxy import Reply, proxy_for, refusal, write_certificate
from ..servers import ACCESS_KEY, SECRET_KEY, leave_upload, unfinished_uploads, write

pytestmark = pytest.mark.slow
SMALL, LARGE = (np.random.default_rng(0).bytes(size) for size in (60_000, 6 << 20))
DENIED = refusal(403, "AccessDenied")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = write_certificate(tmp_path_factory.mktemp("tls") / "proxy.pem")
    aiohttp.connector._SSL_CONTEXT_VERIFIED.load_verify_locations(path)  # it read SSL_CERT_FILE on import
    return path


@pytest.fixture(params=["http", "https"])
def proxy(request, s3, certificate, monkeypatch):
    """Our stores go through it. `s3` does not."""
    with proxy_for(os.environ["AWS_ENDPOINT_URL"], certificate if request.param == "https" else None) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        monkeypatch.setattr(retries, "PAUSES", (0.01, 0.01))
        storage._remote_store.cache_clear()
        yield proxy
        storage._remote_store.cache_clear()


# Locks


def ceph(call):
    return refusal(412, "PreconditionFailed") if '"' in call.headers.get("If-Match", "") else None


def without_if_match(call):
    return refusal(501, "NotImplemented") if "If-Match" in call.headers else None


def rejecting_conditions(call):
    return refusal(400, "InvalidArgument") if "If-Match" in call.headers or "If-None-Match" in call.headers else None


def ignoring_conditions(call):
    del call.headers["If-Match"], call.headers["If-None-Match"]


@pytest.mark.parametrize("quirk", [ceph, without_if_match, rejecting_conditions, ignoring_conditions])
def test_a_living_job_keeps_its_folder_and_a_dead_one_does_not(proxy, folder, quirk):
    proxy.quirk, store = quirk, store_for(folder)
    first = store.claim(folder, "first")
    assert first.exclusive == (quirk is ceph)
    with pytest.raises(RequestError, match=r"Another job is writing .*job first"):
        store.claim(folder, "second")
    write(f"{folder}/t.laz", "first")
    first._stop_pulse()
    second = store.claim(folder, "second")
    assert store.probe_claim(folder, "second") == Life.ALIVE and second.exclusive == first.exclusive
    second.release()
    assert first.notes() == second.notes() == store.claimants(folder) == []


def test_on_ceph_only_one_of_two_jobs_takes_a_dead_ones_folder(proxy, folder):
    proxy.quirk, store = ceph, store_for(folder)
    store.claim(folder, "dead")._stop_pulse()
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(store.claim, folder, job) for job in ("a", "b")]
    (winner,) = [attempt.result() for attempt in tries if not isinstance(attempt.exception(), RequestError)]
    winner.release()


def test_a_pulse_whose_true_condition_fails_goes_on_without_it(proxy, folder):
    store = store_for(folder)
    claim = store.claim(folder, "job")
    proxy.quirk = lambda call: refusal(412, "PreconditionFailed") if "If-Match" in call.headers else None
    assert "stopped taking conditional writes" in until(claim.notes, 20)[0]
    assert store.probe_claim(folder, "job") == Life.ALIVE
    claim.release()


@pytest.mark.parametrize("reply", [DENIED, refusal(500, "InternalError")])
def test_pulses_that_fail_are_noted_and_tried_again(proxy, folder, reply):
    store = store_for(folder)
    claim = store.claim(folder, "job")
    proxy.quirk = lambda call: reply if call.writes_lock else None
    (note,) = until(claim.notes, 20)
    proxy.quirk = lambda call: None
    assert "could not be renewed" in note and "PutObject" in note and store.probe_claim(folder, "job") == Life.ALIVE
    claim.release()


def test_a_job_that_lost_its_lock_leaves_the_next_ones_alone(proxy, folder):
    store = store_for(folder)
    first = store.claim(folder, "first")
    proxy.quirk = lambda call: DENIED if call.writes_lock and b'"first"' in call.body else None
    second = store.claim(folder, "second")
    proxy.quirk = lambda call: None
    until(lambda: "taken over (job second" in str(first.notes()), 20)
    with pytest.raises(OutputError, match="no longer has the folder's lock"):
        write(f"{folder}/t.laz", "first")
    first.release()
    assert store.claimants(folder) == ["second"]
    second.release()


# Writing and listing


def google(call):
    is_new = any(name.lower().startswith(("x-amz-checksum", "x-amz-trailer", "x-amz-sdk")) for name in call.headers)
    return refusal(403, "SignatureDoesNotMatch") if is_new else None


def usual_policy(call):
    """GetObject, PutObject, DeleteObject and ListBucket."""
    lists_uploads, aborts = call.method == "GET" and "uploads" in call.query, call.method == "DELETE"
    return DENIED if lists_uploads or (aborts and "uploadId" in call.query) else None


def express(call):
    if not f"/{call.query.get('prefix', '')}".endswith("/"):
        return refusal(400, "InvalidRequest", "This bucket does not support a prefix that does not end in a delimiter")


def minio(call):
    if call.method == "GET" and "uploads" in call.query:
        return Reply(200, {}, b"<ListMultipartUploadsResult/>")


@pytest.mark.parametrize("quirk", [ceph, google, usual_policy, express])
def test_a_job_and_a_large_output(proxy, s3, folder, run, tmp_path, quirk):
    proxy.quirk = quirk
    tiles = row_of_tiles(tmp_path / "in", 3, 100)
    s3.pipe(
        {f"{folder}/{name}": tile.read_bytes() for name, tile in zip(("t0.laz", "t1.laz", "u.laz"), tiles, strict=True)}
    )
    report, local = run(f"{folder}/t*.laz", f"{folder}/out", features="planarity"), run(tiles[:2], features="planarity")
    assert report.ok and len(report.outputs) == 2 and report.to_dict()["notes"] == local.to_dict()["notes"]
    write(f"{folder}/out/large.laz", None, LARGE)
    assert s3.cat(f"{folder}/out/large.laz") == LARGE and not [key for key in s3.find(folder) if ".upload" in key]
    for call in (call for call in proxy.calls if call.method == "PUT"):
        assert base64.b64decode(call.headers["Content-MD5"]) == hashlib.md5(call.body).digest()


@pytest.mark.parametrize("quirk", [minio, express])
def test_a_dead_jobs_uploads_are_cleared_without_a_listing_of_uploads(proxy, s3, folder, quirk):
    proxy.quirk = quirk
    leave_upload(folder, "t.laz", LARGE)
    assert unfinished_uploads(s3, folder) == ["t.laz"]
    store_for(folder).claim(folder, "next").release()
    assert unfinished_uploads(s3, folder) == s3.find(folder) == []


def test_uploads_that_may_not_be_aborted_get_a_note_and_wait_for_a_job_that_may(proxy, s3, folder):
    leave_upload(folder, "t.laz", LARGE)
    proxy.quirk, store = usual_policy, store_for(folder)
    claim = store.claim(folder, "limited")
    claim.release()
    assert "refuses AbortMultipartUpload (AccessDenied)" in claim.notes()[0] and store.claimants(folder) == []
    proxy.quirk = lambda call: None
    store.claim(folder, "entitled").release()
    assert unfinished_uploads(s3, folder) == s3.find(folder) == []


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (DENIED, r"refuses UploadPart \(AccessDenied\)\. Check that the credentials"),
        (
            refusal(400, "EntityTooLarge", "The part is too large"),
            r"refuses UploadPart \(EntityTooLarge\): The part is",
        ),
        (refusal(501, "NotImplemented", "No such header"), r"refuses UploadPart \(NotImplemented\): No such header"),
    ],
)
def test_an_error_names_the_operation_and_blames_credentials_only_for_a_denial(proxy, s3, folder, reply, words):
    proxy.quirk = lambda call: reply if "partNumber" in call.query else None
    with pytest.raises(OutputError, match=words) as raised:
        write(f"{folder}/t.laz", None, LARGE)
    assert ("credentials" in str(raised.value)) == (reply is DENIED)
    assert unfinished_uploads(s3, folder) == s3.find(folder) == []


def test_a_folder_with_two_slashes_that_the_server_has_already_stays_usable(proxy, folder):
    listing = f"<ListBucketResult><Contents><Key>{folder[12:]}//out/t.laz</Key></Contents></ListBucketResult>"
    with pytest.raises(RequestError, match="single slashes"):
        store_for(folder).free_bytes(f"{folder}//out")
    proxy.quirk = lambda call: Reply(200, {}, listing.encode())
    assert store_for(folder).free_bytes(f"{folder}//out") > 0


def test_an_input_is_safe_even_from_a_server_that_merges_slashes_and_lists_as_if_not(proxy, s3, folder, tmp_path):
    s3.pipe(f"{folder}/raw/t.laz", row_of_tiles(tmp_path / "in", 1, 10)[0].read_bytes())
    listing = f"<ListBucketResult><Contents><Key>{folder[12:]}//raw/t.laz</Key></Contents></ListBucketResult>"
    proxy.quirk = lambda call: Reply(200, {}, listing.encode()) if "//" in call.query.get("prefix", "") else None
    with pytest.raises(RequestError, match="is one of the inputs"):
        submit(f"{folder}/raw/t.laz", f"{folder}//raw", overwrite=True, dry_run=True)


# Credentials


def read(url):
    copy = store_for(url).download(url)
    return copy.read(0, copy.size)


@pytest.mark.parametrize("place", ["variables", "file", "program"])
def test_keys_that_come_after_a_refusal_are_used(proxy, s3, folder, monkeypatch, tmp_path, place):
    """A program's keys change with no sign, as those of a machine's role do."""
    s3.pipe(url := f"{folder}/t.laz", b"points")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    keys = tmp_path / "keys.json"
    if place == "program":
        keys.write_text('{"Version": 1, "AccessKeyId": "stale", "SecretAccessKey": "stale"}')
        file.write_text(f"[default]\ncredential_process = cat {keys}")
    with pytest.raises(TransferError, match="credentials"):
        read(url)
    if place == "variables":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    elif place == "file":
        file.write_text(f"[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}")
    else:
        keys.write_text(f'{{"Version": 1, "AccessKeyId": "{ACCESS_KEY}", "SecretAccessKey": "{SECRET_KEY}"}}')
        monkeypatch.setattr(bucket, "RECONNECT_SECONDS", 0)
    assert read(url) == b"points"


def test_stale_keys_and_a_public_bucket(proxy, s3, folder, monkeypatch):
    s3.pipe({"public/t.laz": b"points", f"{folder}/t.laz": b"private"})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stale")
    for ask in (read, store_for(folder).stat):
        with pytest.raises(TransferError, match="set FSSPEC_S3_ANON=true"):
            ask("s3://public/t.laz")
    assert len(proxy.calls) == 2, "nothing has changed, so a refusal is not tried again"
    monkeypatch.setenv("FSSPEC_S3_ANON", "true")
    assert read("s3://public/t.laz") == b"points"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    with pytest.raises(TransferError, match="unsigned, since FSSPEC_S3_ANON is set"):
        read(f"{folder}/t.laz")
    monkeypatch.setenv("FSSPEC_S3_ANON", "false")
    assert read(f"{folder}/t.laz") == b"private"


def test_a_certificate_is_trusted_only_once_it_is_named(s3, monkeypatch, tmp_path):
    s3.pipe("public/t.laz", b"points")
    with proxy_for(os.environ["AWS_ENDPOINT_URL"], certificate := write_certificate(tmp_path / "own.pem")) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        store = storage._remote_store.__wrapped__(True)
        with pytest.raises(TransferError, match="name that in AWS_CA_BUNDLE"):
            store.stat("s3://public/t.laz")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert store.stat("s3://public/t.laz").size == 6


# Downloads


@pytest.fixture(params=["as S3", "as a web server"])
def url(request, proxy, s3, monkeypatch):
    monkeypatch.setattr(remote, "RATE_SECONDS", 0.3)
    s3.pipe("public/small.laz", SMALL)
    return "s3://public/small.laz" if request.param == "as S3" else f"{proxy.url}/public/small.laz"


def trickling(start):
    def quirk(call):
        reply = call.forward()
        reply.trickle_from = start
        return reply

    return quirk


def test_a_transfer_that_slows_to_a_trickle_is_continued(proxy, url):
    proxy.quirk = trickling(13_000)
    assert read(url) == SMALL
    starts = [int(call.headers["Range"][6:-1]) for call in proxy.calls[1:]]
    assert len(starts) > len(retries.PAUSES) and min(np.diff([0, *starts])) >= 13_000


def test_a_server_that_only_trickles_is_given_up(proxy, url):
    proxy.quirk = trickling(0)
    with pytest.raises(TransferError, match=r"keeps failing: it sends only \d+ bytes a second"):
        read(url)
    assert len(proxy.calls) == len(retries.PAUSES) + 1


def stored_compressed(call):
    whole = gzip.compress(SMALL)
    start, last = map(int, call.headers["Range"][6:].split("-"))
    headers = {"Content-Encoding": "gzip", "Content-Range": f"bytes {start}-{last}/{len(whole)}"}
    return Reply(206, headers, whole[start : last + 1])


def labelled_compressed(call):
    reply = call.forward()
    reply.headers["Content-Encoding"] = "gzip"
    return reply


def compressed_on_the_way(call):
    reply = labelled_compressed(call)
    reply.body = gzip.compress(reply.body)
    return reply


def test_ranges_that_are_compressed(proxy, s3):
    s3.pipe("public/small.laz", SMALL)
    url = f"{proxy.url}/public/small.laz"
    for proxy.quirk in (stored_compressed, labelled_compressed):
        with pytest.raises(TransferError, match=r"sends the file compressed .*gzip"), store_for(url).open(url):
            pass
    assert len(proxy.calls) == 2
    proxy.quirk = compressed_on_the_way
    with store_for(url).open(url) as file:
        assert file.read(5000, 100) == SMALL[5000:5100] and read(url) == SMALL
