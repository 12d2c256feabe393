"""The errors that lidar-dask raises on purpose. Each message gives the cause and the cure.

A message that Python callers may see too names an option in backticks, as `vram_limit` or `device='cpu'`. The
command line shows its flag instead.
"""


class LidarDaskError(Exception):
    """The base of every error below."""


class RequestError(LidarDaskError, ValueError):
    """The request cannot work as given."""


class ClusterError(LidarDaskError):
    """A cluster could not be started or reached."""


class ClusterLostError(ClusterError):
    """A cluster that was in use no longer answers."""


class TileError(LidarDaskError):
    """One tile cannot be processed, and trying again will not help."""


class FileNotVisibleError(TileError):
    """This machine has no such file. It may be gone, or only not mounted here."""


class TransferError(TileError, OSError):
    """A server refused a request, or kept failing. The request has had all of its tries."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.strerror = message.removesuffix(".")


class OutputError(LidarDaskError):
    """The output folder takes no more files, so every tile would fail alike."""


def damaged(cause: str) -> TileError:
    return TileError(f"{cause}. The file is damaged or incomplete: download or export it again.")
