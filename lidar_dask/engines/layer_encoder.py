"""Encodes each byte of the new columns as a LAZ layer, on the host. docs/internals.md describes the contexts."""

import numpy as np

from ..machine import host
from ..spec.tags import CHANNEL_SHIFT
from .jit import helper, kernel

SYMBOLS = 256
CONTEXTS = 4
MIN_LENGTH = 1 << 24
FREQUENCY_BITS = 15
WORD = 0xFFFFFFFF
# Each context's row of the model table: cumulative frequencies, counts, then these two.
COUNTS, INTERVAL, LEFT = SYMBOLS + 1, 2 * SYMBOLS + 1, 2 * SYMBOLS + 2


def encode_layers(rows: np.ndarray, tags: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    data = rows.view(np.uint8)
    sizes = np.empty((len(starts) - 1, data.shape[1]), np.uint32)
    if spare := -data.shape[1] % 4:  # rows are transposed four bytes at a time
        data = np.pad(data, ((0, 0), (0, spare)))

    def encode(chunk: int) -> np.ndarray:
        part = slice(starts[chunk], starts[chunk + 1])
        layers = np.empty((2 * len(data[part]) + 16) * data.shape[1], np.uint8)  # a symbol takes two bytes at most
        columns = np.ascontiguousarray(data[part].view(np.uint32).T).view(np.uint8)
        models = np.empty((CONTEXTS, LEFT + 1), np.int64)
        return layers[: _encode_chunk(columns, tags[part], models, layers, sizes[chunk])].copy()

    return sizes, np.concatenate(host.parallel(encode, range(len(sizes))))


@kernel
def _encode_chunk(columns: np.ndarray, tags: np.ndarray, models: np.ndarray, out: np.ndarray, sizes: np.ndarray) -> int:
    end = 0
    for byte in range(len(sizes)):
        sizes[byte] = _encode_layer(columns[byte // 4, byte % 4 :: 4], tags, models, out[end:])
        end += sizes[byte]
    return end


@helper
def _channel(tag: int) -> int:
    return int(np.int64(tag)) >> CHANNEL_SHIFT & 3


@helper
def _encode_layer(values: np.ndarray, tags: np.ndarray, models: np.ndarray, out: np.ndarray) -> int:
    """Returns the layer's size, which is 0 if the byte never changes."""
    channel = context = _channel(tags[0])
    started, changed = 1 << context, 0
    previous = int(np.int64(values[0])) << 8 * context  # one byte a context
    _start(models[context])
    base, length, size = 0, WORD, 1  # out[0] is a spare byte until the end, so that a carry needs no test
    out[0] = 0
    for point in range(1, len(values)):
        slot, own = context, _channel(tags[point])
        context, channel = own if own != channel else 0, own
        if not started >> context & 1:
            started |= 1 << context
            _start(models[context])
            previous |= (previous >> 8 * slot & 255) << 8 * context
            slot = context
        value, predicted = int(np.int64(values[point])), previous >> 8 * slot & 255
        previous ^= (value ^ predicted) << 8 * slot
        symbol = np.uint8(value - predicted)
        changed |= value ^ predicted

        model, unit = models[np.uint8(context)], length >> FREQUENCY_BITS
        start = model[symbol] * unit
        length = (length if symbol == SYMBOLS - 1 else model[np.uint16(symbol + 1)] * unit) - start
        base, length, size = _narrow(out, base + start, length, size)
        model[np.uint16(COUNTS + symbol)] += 1
        model[LEFT] -= 1
        if model[LEFT] == 0:
            _rebuild(model)
            model[LEFT] = model[INTERVAL] = min(5 * model[INTERVAL] // 4, (SYMBOLS + 6) * 8)
    if not changed:
        return 0

    # The stream ends with one or two bytes that settle it, and zeros up to four.
    if length > 2 * MIN_LENGTH:
        settled = _narrow(out, base + MIN_LENGTH, MIN_LENGTH // 2, size)[2]
    else:
        settled = _narrow(out, base + MIN_LENGTH // 2, MIN_LENGTH >> 9, size)[2]
    for at in range(settled, size + 4):
        out[at] = 0
    for at in range(size + 3):
        out[at] = out[at + 1]
    return size + 3


@helper
def _narrow(out: np.ndarray, base: int, length: int, size: int) -> tuple[int, int, int]:
    """Passes on the carry and writes the settled bytes. The usual cases take no branch."""
    at = np.uint64(size - 1)
    total = out[at] + (base >> 32)
    out[at] = total & 255
    while total > 255:
        at -= np.uint64(1)
        total = out[at] + 1
        out[at] = total & 255
    out[np.uint64(size)], out[np.uint64(size + 1)] = base >> 24 & 255, base >> 16 & 255
    settled = int(length < MIN_LENGTH) + int(length < MIN_LENGTH >> 8)
    return (base << 8 * settled) & WORD, length << 8 * settled, size + settled


@helper
def _start(model: np.ndarray) -> None:
    for symbol in range(SYMBOLS):
        model[COUNTS + symbol] = 1
    _rebuild(model)
    model[LEFT] = model[INTERVAL] = (SYMBOLS + 6) // 2


@helper
def _rebuild(model: np.ndarray) -> None:
    counts = model[COUNTS:INTERVAL]
    if counts.sum() > 1 << FREQUENCY_BITS:
        for symbol in range(SYMBOLS):
            counts[symbol] = (counts[symbol] + 1) >> 1
    scale, before = 0x80000000 // counts.sum(), 0
    for symbol in range(SYMBOLS):
        model[symbol] = scale * before >> 31 - FREQUENCY_BITS
        before += counts[symbol]
