"""URLs that can be shown and stored, because their text has no secrets."""

import os
import posixpath
import re
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from ..errors import RequestError
from ..text import without_secrets

SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://|(https?|s3):/", re.IGNORECASE)  # pathlib drops the second slash
TILE_SUFFIXES = (".copc.laz", ".laz", ".las")
NEXT_URL = re.compile(r"[^=/](?:https?|s3)://", re.IGNORECASE)  # after = or /, it may be one that a proxy is to fetch
TILE_NAME = re.compile(r"[^/=?&]*\.la[sz](?=[?&#;]|$)", re.IGNORECASE)


class Url(str):
    """As a string it lacks user, password and query, so no message can hold a token. Only requests use `full`."""

    full: str

    def __new__(cls, full: str) -> Self:
        url = super().__new__(cls, _public_part(full))
        url.full = full
        return url

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Url, (self.full,)


def scheme_of(path: str) -> str | None:
    found = SCHEME.match(path)
    return (found[1] or found[2]).lower() if found else None


def is_url(path: str) -> bool:
    return scheme_of(path) is not None


def path_or_url(given: str | os.PathLike[str]) -> str:
    text = os.fspath(given)
    found = SCHEME.match(text)
    if isinstance(text, Url):
        return text
    if text.startswith("@") and is_url(text[1:]):
        return Url(text)
    if found is None:
        return os.path.expanduser(text)
    full = f"{scheme_of(text)}://{text[found.end() :]}"
    return unquote(urlsplit(full).path) if full.startswith("file:") else Url(full)


def local_file(given: str | os.PathLike[str], what: str) -> str:
    """The absolute path of a file that is never fetched from a server."""
    if is_url(path := path_or_url(given)):
        raise RequestError(f"{what} must be a local file, and {path} is a URL. Give a path on this machine.")
    return os.path.abspath(path)


def absolute(folder: str | os.PathLike[str]) -> str:
    path = path_or_url(folder)
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def plain_key(path: str) -> str:
    """An s3:// URL as a server reads it that merges slashes, and follows . and .. as a file system does."""
    if scheme_of(path) != "s3":
        return path
    bucket, _, key = path.removeprefix("s3://").partition("/")
    key = posixpath.normpath("/" + key.replace("\\", "/").lstrip("/"))
    return f"s3://{bucket.lower()}{key}".rstrip("/")


def shown_name(given: str) -> str:
    """For a message on a name that leads nowhere. It may be a broken URL, so what could be a secret is left out."""
    if is_url(given):
        return without_secrets(given)
    known = given
    while known and not os.path.lexists(known):
        known = known.rpartition("/")[0]
    return known + _without_url_parts(given.removeprefix(known))


def _without_url_parts(given: str) -> str:
    shown, *rest = re.split(r"[?#;]", given, maxsplit=1)
    if not rest or re.fullmatch(r"([^=&@:]*\.la[sz])?", rest[0], re.IGNORECASE):  # a pattern
        shown = given
    shown = re.sub(r"(\.la[sz])[\s&].*", r"\1 ...", shown, flags=re.IGNORECASE | re.DOTALL)
    if not re.search(r"[=&@:]", shown):
        return shown
    name = re.search(r"/[^/=&@:]*\.la[sz]$", shown, re.IGNORECASE)
    return "/" * given.startswith("/") + (f"...{name[0]}" if name else "... (not shown, as it may hold a token)")


def file_name(path: str) -> str:
    if scheme_of(path) not in ("http", "https"):
        return os.path.basename(path)
    parts = urlsplit(path)
    return posixpath.basename(unquote(parts.query.partition("=")[2] or parts.path).replace("\0", "")) or "download"


def _holds_several(full: str) -> bool:
    first, *others = re.split(r"(?:https?|s3)://", full.partition("://")[2], flags=re.IGNORECASE)
    names = {found[0] for piece in (first, *others) if (found := TILE_NAME.search(piece))}
    return len(names) > 1 or bool(NEXT_URL.search(full))


def _public_part(full: str) -> str:
    """Some portals name the file in the query. That one parameter stays."""
    if full.startswith("@"):  # a list
        return "@" + path_or_url(full[1:])
    if _holds_several(full):
        raise RequestError("Several URLs are given as one. Give each as an argument of its own, or on its own line.")
    if full.startswith("s3://"):
        if not re.fullmatch(r"[\w.-]+", full.split("/")[2]):
            raise RequestError(
                "An s3:// URL must begin with a bucket's name. Give keys in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
            )
        return full  # a key may hold any character
    if not full.startswith(("http://", "https://")):
        return without_secrets(full)
    try:
        parts = urlsplit(full)
        if not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise RequestError(
            f"{without_secrets(full)} is not a valid URL. Check its host and port, and write / ? # in a password "
            "as %2F %3F %23."
        ) from None
    if re.search(r"\.la[sz][\s&]", parts.path, re.IGNORECASE):
        raise RequestError(
            "A URL goes on after the tile's name, without the ? that begins a query. Give the URL alone, and write a "
            "space in it as %20."
        )
    public = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.partition(';')[0]}"
    names = [f"?{key}={quote(value)}" for key, value in parse_qsl(parts.query) if value.lower().endswith(TILE_SUFFIXES)]
    return public + names[0] if names and not public.lower().endswith(TILE_SUFFIXES) else public
