"""The model file: round trips, and every way in which one can be wrong."""

import gzip
import hashlib
import pickle
import zlib

import numpy as np
import pytest

from lidar_dask.errors import RequestError
from lidar_dask.models.file import CHECKSUM_BYTES, HEADER, Header, pack_model, unpack_model
from lidar_dask.models.forest import ARRAY_TYPES, Link

from .forests import predict, random_forest, random_rows

DESCRIPTION = {"name": "forêt", "classes": [2, 5, 6], "scores": {"b": 0.1, "a": None}}
FORESTS = [random_forest(0), random_forest(0, link=Link.SIGMOID, vectors=True)]
DATA = pack_model(DESCRIPTION, FORESTS[0])


def mended(data):
    body = bytes(data[:-CHECKSUM_BYTES])
    return body + hashlib.sha256(body).digest()


def with_header(data=DATA, **changes):
    return mended(HEADER.pack(*Header(*HEADER.unpack_from(data))._replace(**changes)) + data[HEADER.size :])


def with_description(text):
    end = HEADER.size + Header(*HEADER.unpack_from(DATA)).description_bytes
    return with_header(DATA[: HEADER.size] + text + DATA[end:], description_bytes=len(text))


@pytest.mark.parametrize("forest", FORESTS)
def test_round_trip(forest):
    data = pack_model(DESCRIPTION, forest)
    description, read = unpack_model(data, "a.model")
    assert description == DESCRIPTION and (read.inputs, read.classes, read.link) == (5, 3, forest.link)
    assert all(np.array_equal(getattr(read, name), getattr(forest, name)) for name in ARRAY_TYPES)
    assert pack_model(description, read) == data


def test_version_1_as_it_was_written():
    stump = bytes.fromhex(
        "01000000 02000000 01000000 02000000 01000000 01000000 03000000 02000000 01000000 7b7d"  # header, {}
        "0000000000000000 0000000000000000 00000000 03000000 01000000"  # base, tree_start, tree_class
        "00000000 ffffffff ffffffff 0000803f 00000000 00000000"  # split_input, threshold
        "01000000 00000000 01000000 00000000 00004842 01 00 00"  # child, leaves, missing_left
    )
    data = mended(b"lidar-dask model" + stump + bytes(32))
    description, forest = unpack_model(data, "a.model")
    assert predict(forest, np.float32([[1], [np.nan], [2]]))[:, 1].tolist() == [0.5, 0.5, 1]
    assert pack_model(description, forest) == data


REFUSED = {
    "empty": (b"", "it is empty"),
    "text": (b"hello", "not a lidar-dask model"),
    "pickle": (pickle.dumps(DESCRIPTION), "pickle or joblib"),
    "old pickle": (pickle.dumps(DESCRIPTION, 0), "pickle or joblib"),
    "zlib": (zlib.compress(b"x", 3), "joblib"),
    "gzip": (gzip.compress(b"x"), "joblib"),
    "newer": (with_header(version=4), "version 4.*Upgrade"),
    "version 0": (with_header(version=0), "absurd"),
    "link": (with_header(link=9), "absurd"),
    "nodes": (with_header(nodes=2**32 - 1), "header calls for"),
    "inputs": (with_header(inputs=2**32 - 1), "4,294,967,295 inputs"),
    "longer": (DATA + b"\0", "header calls for"),
    "checksum": (DATA[:-1] + bytes([DATA[-1] ^ 1]), "checksum"),
    "list": (with_description(b"[]"), "not a JSON object"),
    "nested": (with_description(b"[" * 200_000), "not valid JSON"),
    "NaN": (with_description(b'{"a":NaN}'), "not valid JSON"),
    "infinite": (with_description(b'{"a":1e999}'), "not valid JSON"),
    "digits": (with_description(b'{"a":' + b"9" * 10**5 + b"}"), "not valid JSON"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_file_and_the_cause(case):
    data, cause = REFUSED[case]
    with pytest.raises(RequestError, match=rf"^a\.model .*{cause}"):
        unpack_model(data, "a.model")


def test_every_cut_and_every_changed_byte_is_refused():
    for place in range(len(DATA)):
        for data in (DATA[:place], DATA[:place] + bytes([DATA[place] ^ 1 << place % 8]) + DATA[place + 1 :]):
            with pytest.raises(RequestError, match=r"^a\.model "):
                unpack_model(data, "a.model")


@pytest.mark.parametrize("forest", FORESTS)
def test_mutants_with_a_mended_checksum_are_refused_or_harmless(forest, device):
    """On the emulated GPU, a read beyond an array hits a guard page."""
    rng, original, ran = np.random.default_rng(7), pack_model({}, forest), 0
    words = [0, 1, 2, 3, 15, 16, 76, 2**31 - 1, 2**31, 2**32 - 1, 0x7F800000, 0x7FC00000]
    for _ in range(400):
        data = bytearray(original)
        for place in rng.integers(0, len(data) - CHECKSUM_BYTES - 4, rng.integers(1, 4)):
            if rng.random() < 0.5:
                data[place] ^= 1 << int(rng.integers(8))
            else:
                place += (len(b"{}") - place) % 4
                data[place : place + 4] = int(rng.choice(words)).to_bytes(4, "little")
        try:
            _, mutant = unpack_model(mended(data), "a.model")
        except RequestError:
            continue
        assert np.isfinite(predict(mutant, random_rows(8, 40, mutant.inputs), device)).all()
        ran += 1
    assert 20 < ran < 380
