"""A proxy on loopback that gives SeaweedFS the quirks of other S3 servers, with or without TLS."""

import datetime
import http.client
import ipaddress
import ssl
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .servers import ACCESS_KEY, SECRET_KEY

PASSED_ON = ("range", "if-match", "if-none-match", "content-md5", "content-type")
NOT_PASSED_BACK = ("connection", "transfer-encoding", "date", "server")


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes = b""
    trickle_from: int | None = None  # from this byte on, the body comes at 100 bytes a second


def refusal(status, code, message="Refused"):
    return Reply(status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


@dataclass
class Call:
    """A request, which a quirk may change before it forwards it."""

    method: str
    path: str
    raw_query: str
    headers: Message
    body: bytes
    backend: str

    @property
    def query(self):
        return dict(parse_qsl(self.raw_query, keep_blank_values=True))

    @property
    def writes_lock(self):
        return self.method == "PUT" and self.path.endswith(".lock")

    def forward(self):
        """Signs it anew if it came with the right key. Any other key is left for SeaweedFS to refuse."""
        target = f"{self.path}?{self.raw_query}".rstrip("?")
        headers = dict(self.headers)
        if f"Credential={ACCESS_KEY}/" in self.headers.get("Authorization", ""):
            headers = {name: value for name, value in headers.items() if name.lower() in PASSED_ON}
            signed = AWSRequest(self.method, f"http://{self.backend}{target}", headers, self.body)
            S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(signed)
            headers = dict(signed.headers)
        with closing(http.client.HTTPConnection(self.backend, timeout=60)) as connection:
            connection.request(self.method, target, self.body or None, headers)
            answer = connection.getresponse()
            headers = {
                name.title(): value for name, value in answer.getheaders() if name.lower() not in NOT_PASSED_BACK
            }
            return Reply(answer.status, headers, answer.read())


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, backend, certificate):
        super().__init__(("127.0.0.1", 0), Handler)
        self.backend, self.calls = urlsplit(backend).netloc, []
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.quirk = lambda call: None  # may return a Reply, to be sent in place of SeaweedFS's
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request, address):
        """A client may hang up."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        call = Call(self.command, path, query, self.headers, self.read_body(), self.server.backend)
        self.server.calls.append(call)
        reply = self.server.quirk(call) or call.forward()
        self.send_response(reply.status)
        length = {"Content-Length": len(reply.body)}
        for name, value in (length | reply.headers if self.command == "HEAD" else reply.headers | length).items():
            self.send_header(name, str(value))
        self.end_headers()
        body = b"" if self.command == "HEAD" else reply.body
        fast = len(body) if reply.trickle_from is None else reply.trickle_from
        self.wfile.write(body[:fast])
        for at in range(fast, len(body), 5):
            time.sleep(0.05)
            self.wfile.write(body[at : at + 5])

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body


def write_certificate(path):
    """For 127.0.0.1, with its key. It is its own authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=lidar-dask tests"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


@contextmanager
def proxy_for(backend, certificate=None):
    with Proxy(backend, certificate) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
