"""A client for S3, made from the settings and credentials that are found at that moment."""

import os
import time
from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError
from fsspec.asyn import sync
from s3fs import S3FileSystem

from ..errors import RequestError
from .remote import CONNECT_SECONDS, SILENT_SECONDS, USER_AGENT

MOST_CONNECTIONS = 64
UNSIGNED_VARIABLE = "FSSPEC_S3_ANON"
TO_GO_UNSIGNED = f"To read a public bucket without credentials, set {UNSIGNED_VARIABLE}=true"
SETTINGS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
CONFIG = {
    "user_agent_extra": USER_AGENT,
    "retries": {"total_max_attempts": 1},  # ours are paced
    "connect_timeout": CONNECT_SECONDS,
    "read_timeout": SILENT_SECONDS,
    "max_pool_connections": MOST_CONNECTIONS,
    # By default botocore sends a checksum after the body, which Google's storage, OVH and others refuse.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}


class Connection:
    """Without credentials, requests are unsigned, as public buckets allow."""

    def __init__(self) -> None:
        self._settings, self.made_at = _settings(), time.monotonic()
        given = os.environ.get(UNSIGNED_VARIABLE)  # fsspec reads it only on import, and takes "false" for true
        try:
            self.system = _connect(**{} if given is None else {"anon": given.lower() in ("true", "1", "yes")})
            self._asked_unsigned = bool(self.system.anon)
            if not self._asked_unsigned and not self._has_credentials():
                self.system = _connect(anon=True)
        except (BotoCoreError, ValueError) as error:
            raise RequestError(
                f"The settings for S3 cannot be used: {error}. Check AWS_* and ~/.aws. {TO_GO_UNSIGNED}."
            ) from None

    def _has_credentials(self) -> bool:
        return bool(self.system.key or sync(self.system.loop, self.system.session.get_credentials))

    def settings_have_changed(self) -> bool:
        return _settings() != self._settings

    def cure_for_denial(self) -> str:
        if self._asked_unsigned:
            return f"Requests are unsigned, since {UNSIGNED_VARIABLE} is set. Set it to false, and give credentials"
        if self.system.anon:
            return "No credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        return (
            "Check that the credentials are current, and have that right. If the requester pays, set "
            f"FSSPEC_S3_REQUESTER_PAYS=true. {TO_GO_UNSIGNED}"
        )


def _connect(**options: Any) -> S3FileSystem:
    system = S3FileSystem(skip_instance_cache=True, config_kwargs=dict(CONFIG), **options)
    system.connect()
    return system


def _settings() -> dict[str, object]:
    """The variables that a client is made from, and when its files were last written."""
    found: dict[str, object] = {
        name: value for name, value in os.environ.items() if name.startswith("AWS_") or name == UNSIGNED_VARIABLE
    }
    for variable, default in SETTINGS_FILES.items():
        with suppress(OSError):  # most machines lack one or both
            found[default] = os.stat(os.path.expanduser(os.environ.get(variable, default))).st_mtime_ns
    return found
