"""Starts clusters, connects to them, and joins them."""

import asyncio
import logging
import multiprocessing
import os
import socket
import ssl
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import dask
from distributed import Client

from ..errors import ClusterError, RequestError
from ..spec.settings import Settings
from . import compat, local, scheduler_plugin, workers
from .cluster_file import ClusterFile
from .sizing import WorkerSpec
from .workers import LOOPBACK

logger = logging.getLogger("lidar_dask")
CONNECT_SECONDS = 10
JOIN_SECONDS = 120  # for a worker to start, and to find the scheduler


class OwningClient(Client):
    """A client whose cluster ends with it."""

    worker_spec: WorkerSpec
    owned: Any = None

    def close(self, *arguments: Any, **options: Any) -> Any:
        owned, self.owned = self.owned, None
        try:
            return super().close(*arguments, **options)
        finally:
            if owned is not None:
                compat.close_at_once(owned)


def start_cluster(
    *,
    device: str | None = None,
    workers: int | None = None,
    tiles_in_flight: int | None = None,
    vram_limit: int | str | None = None,
    dashboard_address: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Client:
    """Starts a cluster on this machine, with a worker for each GPU. Closing the client stops it.

    The options mean what they do in `lidar-dask cluster`. It listens on loopback, and writes no cluster file.
    In a script, call it under `if __name__ == "__main__":`.
    """
    options = {name: value for name, value in locals().items() if name != "config"}
    return launch(Settings.of(options, config), default=True)


def launch(settings: Settings, interface: str | None = None, default: bool = False) -> OwningClient:
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise ClusterError(
            'Workers import the script that starts them. Put its work under `if __name__ == "__main__":`.'
        )
    worker_spec = WorkerSpec.of(settings)
    logger.info("%s.", worker_spec.describe())
    with ExitStack() as on_error:
        with _starting(), local.starting(worker_spec, _address_of(interface), settings.dashboard_address) as cluster:
            # Given the cluster in place of its address, the client would wait for the workers.
            client = OwningClient(
                cluster.scheduler_address, security=cluster.security, loop=cluster.loop, set_as_default=default
            )
            on_error.callback(client.close)
            client.worker_spec, client.cluster = worker_spec, cluster
            scheduler_plugin.install(client)
        client.owned = cluster
        client.register_plugin(workers.WorkerSetup())
        on_error.pop_all()
    return client


@contextmanager
def _starting() -> Iterator[None]:
    """Turns a failure to start into a ClusterError, and restores the environment variables that Dask sets."""
    before = {name: os.environ.get(name) for name in dask.config.get("distributed.nanny.pre-spawn-environ")}
    compat.stop_watching_unreadable_gpu()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # the address in use is shown
            yield
    except (RuntimeError, OSError) as error:
        raise ClusterError(
            f"The workers did not start: {error.__cause__ or error}. `lidar-dask doctor` may say why."
        ) from error
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _address_of(interface: str | None) -> str:
    try:
        return LOOPBACK if interface is None else compat.interface_address(interface)
    except ValueError as error:
        raise RequestError(f"{error}. Name one that has an IPv4 address.") from None


def cluster_file_of(client: OwningClient) -> ClusterFile:
    security: Any = client.security
    return ClusterFile(
        client.owned.scheduler_address,
        dashboard_of(client),
        socket.gethostname(),
        security.tls_ca_file,
        security.tls_client_key,
    )


def dashboard_of(client: OwningClient) -> str:
    address, port = compat.dashboard_socket(client.owned)
    host = socket.gethostname() if address in ("0.0.0.0", "::") else address
    return f"http://{host}:{port}/{scheduler_plugin.PAGE}"


def check_file_is_free(path: str) -> None:
    """Refuses a path that is in use. A dead cluster's file is removed, since it would suggest that one is ready."""
    if not os.access(os.path.dirname(os.path.abspath(path)), os.W_OK | os.X_OK):
        raise RequestError(f"{path} cannot be written. Choose a folder that exists and is yours.")
    if not os.path.lexists(path):
        return
    try:
        details = ClusterFile.read(path)
    except ClusterError:
        raise RequestError(f"{path} exists and is not a cluster file. Choose another name.") from None
    if details.host != socket.gethostname():
        raise RequestError(
            f"{path} belongs to a cluster on {details.host}. Remove it if that has ended, or choose another name."
        )
    try:
        _check_reachable(details, path)
    except ClusterError:
        os.unlink(path)
    else:
        raise RequestError(f"The cluster of {path} is still running. Use it, stop it, or choose another name.")


def connect(cluster_file: str | os.PathLike[str]) -> Client:
    """A client of the running cluster that wrote this file. Closing it leaves the cluster running."""
    return open_client(cluster_file, default=True)


def open_client(path: str | os.PathLike[str], default: bool = False) -> Client:
    details = ClusterFile.read(path)
    _check_reachable(details, path)
    try:
        return Client(details.address, security=details.security(), timeout=CONNECT_SECONDS, set_as_default=default)
    except OSError as error:
        raise ClusterError(f"The cluster of {path} does not answer: {error}. Start it again.") from None


def _check_reachable(details: ClusterFile, path: str | os.PathLike[str]) -> None:
    """Raises at once, with the cause, if the cluster cannot be reached. Dask would retry and then give no cause."""
    address = urlsplit(details.address)
    try:
        context = details.security().get_connection_args("client")["ssl_context"]
        with (
            socket.create_connection((address.hostname, address.port or 0), CONNECT_SECONDS) as plain,
            context.wrap_socket(plain) as secure,
        ):
            secure.recv(1)
    except ssl.SSLError as error:
        raise ClusterError(
            f"The credentials in {path} are not those of the cluster at {details.address} ({error.reason}). "
            "Every cluster makes its own: use the file that this one wrote."
        ) from None
    except (OSError, ValueError) as error:
        elsewhere = address.hostname == LOOPBACK and details.host != socket.gethostname()
        cure = (
            f"It listens only on {details.host}: work there, or start it with --interface"
            if elsewhere
            else "It has stopped: start it again"
        )
        raise ClusterError(f"The cluster of {path} does not answer at {details.address} ({error}). {cure}.") from None


async def join(settings: Settings, path: str, ready: Callable[[WorkerSpec], None], stop: asyncio.Event) -> None:
    """Adds this machine's workers to a cluster, until `stop` is set or the cluster ends."""
    details, worker_spec, interface = ClusterFile.read(path), WorkerSpec.of(settings), settings.interface
    if interface is None and urlsplit(details.address).hostname != LOOPBACK:
        raise RequestError(
            f"The cluster is on a network ({details.address}). Name this machine's interface to it with --interface."
        )
    _check_reachable(details, path)
    options = {"host": _address_of(interface), "security": details.security(), "death_timeout": JOIN_SECONDS}
    nannies = []
    try:
        with _starting():
            nannies += [workers.nanny_for(details.address, share, **options) for share in worker_spec.shares]
            for outcome in await asyncio.gather(*nannies, return_exceptions=True):  # none is left half started
                if isinstance(outcome, BaseException):
                    raise outcome
        ready(worker_spec)
        ends = [asyncio.ensure_future(stop.wait()), asyncio.gather(*(nanny.finished() for nanny in nannies))]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
    finally:
        await compat.stop_at_once(nannies)
