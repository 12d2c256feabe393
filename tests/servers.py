"""Real servers on loopback: one for HTTP that misbehaves on request, and SeaweedFS for S3."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from lidar_dask import storage
from lidar_dask.errors import OutputError, TransferError

from .processes import until

ACCESS_KEY, SECRET_KEY = "tester", "not-a-secret"


@dataclass
class Request:
    time: float
    method: str
    name: str
    headers: dict
    status: int = 0
    sent: int = 0  # bytes of the body


class Web(ThreadingHTTPServer):
    """Serves a folder. Its attributes may be changed between requests."""

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url, self.requests = folder, f"http://127.0.0.1:{self.server_port}", []
        self.ranges = self.lengths = True
        self.validator = "ETag"  # or "Last-Modified", or None
        self.token = None  # if set, it must be the query's `token`, and HEAD is refused, as for a signed URL
        self.drop_after = None  # bytes of each body
        self.interfere = lambda request: None  # may return a status and headers, to be sent in place of the file

    def handle_error(self, request, address):
        """A client may hang up."""

    def urls(self, pattern="**/*.la[sz]", query=""):
        return [f"{self.url}/{path.relative_to(self.folder)}{query}" for path in sorted(self.folder.glob(pattern))]

    def take_sent(self):
        requests, self.requests = self.requests, []
        return sum(request.sent for request in requests)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        web, parts = self.server, urlsplit(self.path)
        query = parse_qs(parts.query)
        name = query.get("file", [unquote(parts.path[1:])])[0]
        request = Request(time.monotonic(), self.command, name, dict(self.headers))
        web.requests.append(request)
        if web.token and (query.get("token") != [web.token] or self.command == "HEAD"):
            return self.answer(request, 403, {})
        if instead := web.interfere(request):
            return self.answer(request, *instead)
        if not (path := web.folder / name).is_file():
            return self.answer(request, 404, {})
        data = path.read_bytes()
        versions = {
            "ETag": f'"{hashlib.md5(data).hexdigest()}"',
            "Last-Modified": formatdate(path.stat().st_mtime, usegmt=True),
        }
        headers = {web.validator: versions[web.validator]} if web.validator else {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if web.ranges else None
        if wanted is None:
            return self.answer(request, 200, headers, data)
        start, stop = int(wanted[1]), min(int(wanted[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return self.answer(request, 416, headers | {"Content-Range": f"bytes */{len(data)}"})
        self.answer(
            request, 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}, data[start:stop]
        )

    do_HEAD = do_GET

    def answer(self, request, status, headers, body=b""):
        sent = b"" if self.command == "HEAD" else body[: self.server.drop_after]
        request.status, request.sent = status, len(sent)
        self.send_response(status)
        framing = {"Content-Length": len(body)} if self.server.lengths else {"Connection": "close"}
        for name, value in (headers | framing).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)
        if self.command == "GET" and len(sent) < len(body):
            time.sleep(0.02)  # else the client hears of the break before it has taken these bytes
            self.close_connection = True


@contextmanager
def serving_folder(folder):
    folder.mkdir(exist_ok=True)
    with Web(folder) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def s3_environment(endpoint, folder):
    """Every client that is made meanwhile has these keys and this server, and looks nowhere else."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": folder / "none",
            "AWS_SHARED_CREDENTIALS_FILE": folder / "none",
            "BOTO_CONFIG": folder / "none",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, str(value))
        storage._remote_store.cache_clear()
        try:
            yield
        finally:
            storage._remote_store.cache_clear()


@contextmanager
def seaweed(folder):
    """Yields a file system for the server, which has the bucket `survey`, and `public`, which anybody may read."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS: `weed`, from conda-forge's package seaweedfs")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    users = [
        {"name": "tester", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (folder / "users.json").write_text(json.dumps({"identities": users}))
    options = ports | {
        **dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1"),
        "dir": ".",
        "s3": "true",
        "s3.config": "users.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 100,
        "volume.minFreeSpace": "1MiB",
        "master.peers": "none",
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        s3_environment(endpoint, folder),
        open(folder / "weed.log", "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        process.output = (folder / "weed.log").read_text

        def listens():
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"]), 1):
                return True

        try:
            from s3fs import S3FileSystem

            until(listens, process=process)
            system = S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
            for bucket in ("survey", "public"):
                system.call_s3("create_bucket", Bucket=bucket)
            yield system
        finally:
            process.kill()
            for part in ("s3", "master", "volume", "filer"):  # no option moves these
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def write(url, job, data=b"points"):
    with storage.store_for(url).create(url, job) as file:
        file.write(0, [data])


def unfinished_uploads(s3, folder):
    keys = (f"s3://survey/{upload['Key']}" for upload in s3.list_multipart_uploads("survey"))
    return sorted(key.removeprefix(f"{folder}/") for key in keys if key.startswith(f"{folder}/"))


def leave_upload(folder, name, data):
    """A job dies in the middle of an upload, and leaves that and its lock behind."""
    claim = storage.store_for(folder).claim(folder, "dead", [os.path.dirname(name)] if "/" in name else [])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OutputError, match="It died"):
        for step in ("_send_parts", "_abort"):
            patch.setattr(f"lidar_dask.storage.uploads.{step}", Mock(side_effect=TransferError("It died.")))
        write(f"{folder}/{name}", "dead", data)
    claim._stop_pulse()
