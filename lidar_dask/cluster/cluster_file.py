"""The cluster file: where a cluster is, and the credentials for connecting to it."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from distributed import Security

from ..errors import ClusterError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ClusterFile:
    address: str
    dashboard: str
    host: str
    certificate: str
    key: str
    version: int = FORMAT_VERSION

    def security(self) -> Security:
        roles = ("client", "scheduler", "worker")
        pems = {
            f"tls_{role}_{part}": pem for role in roles for part, pem in (("cert", self.certificate), ("key", self.key))
        }
        return Security(require_encryption=True, tls_ca_file=self.certificate, **pems)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes the file atomically. Only its owner can ever read it."""
        descriptor, draft = tempfile.mkstemp(dir=Path(path).parent, prefix=".lidar-dask-cluster-")
        with open(descriptor, "w") as file:
            json.dump(asdict(self), file, indent=2)
        os.replace(draft, path)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "ClusterFile":
        try:
            values = json.loads(Path(path).read_bytes())
            if isinstance(values, dict) and values.get("version", FORMAT_VERSION) != FORMAT_VERSION:
                raise ClusterError(f"{path} was written by a newer lidar-dask. Upgrade this one.")
            found = cls(**{name: values[name] for name in cls.__dataclass_fields__ if name in values})
        except FileNotFoundError:
            raise ClusterError(
                f"{path} does not exist, so no cluster is ready. Start one: lidar-dask cluster --cluster {path}"
            ) from None
        except OSError as error:
            raise ClusterError(f"{path} cannot be read: {error.strerror}. Only a cluster's owner can use it.") from None
        except (ValueError, TypeError):
            found = None
        if found is None or not all(
            isinstance(value, str) and value for value in (found.address, found.certificate, found.key)
        ):
            raise ClusterError(
                f"{path} is not a cluster file with credentials, and clusters refuse clients without them. "
                "Give the file that `lidar-dask cluster` wrote."
            )
        return found
