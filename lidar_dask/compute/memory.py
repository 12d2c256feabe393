"""How much of an engine's memory a call needs, and so how its work is cut. All of that arithmetic is here.

A call holds three things in turn: a file while it is decoded, the points while steps run over them and they are sorted
into an index, and the index with one batch of results. Its need is the largest of the three.
"""

import math
from dataclasses import dataclass, replace

from ..engines.base import POINT_BYTES, Demand, Session
from ..formats.source import Source
from ..machine import host
from ..spec import raster_step, tin_step
from ..spec.classifying import Classifying
from ..spec.features import Needs
from ..spec.recipe import Recipe

VALUE_BYTES = 4  # a float32 feature, or a row number

# Bytes for each point of a cloud. "Wide" coordinates take 64 bits instead of 32.
WIDE_POINT_BYTES = 25  # in place of POINT_BYTES
TAG_BYTES = 1  # of those
CONVERSION_BYTES = 12  # 32-bit coordinates, which a wide cloud may hold beside their widened copy
TREE_BYTES, WIDE_TREE_BYTES = 18, 35  # a search tree: its sorted copy of the point, and a share of its boxes
SORT_BYTES = 44  # while the index is built: keys and order, and the sort's copies of both
FIELD_BYTES = 8  # a field that it carries, at most
FILE_ROW_BYTES = 8  # its row in a huge file, of which the cloud is a part
NORMAL_BYTES = 8  # a packed normal, at each scale, for the features that use the neighbours' normals

# Bytes for each row of a batch, beyond its features.
QUERY_BYTES = 24  # its place in the tree, the sort's copy of that, and its count, drop and height
SPLICING_BYTES_PER_COLUMN = 16  # room for the encoder's worst case (8), and two batches' packed layers (4 each)
DOWNLOAD_BYTES_PER_COLUMN = 8  # one batch's columns being laid out, and the last one's on their way to the host
TABLE_BYTES_PER_NEIGHBOUR = 8  # the caller's row numbers, and their 32-bit copy
CLASSIFYING_BYTES = 130  # its old and new class, its confidence, and room to encode the classes of several batches
FLAGS_LAYER_BYTES = 160  # a blank record, with room to encode all its layers, to get that of the flags

# The encoder of new layers has models for each chunk, and each group of columns.
ENCODER_MODEL_BYTES, ENCODER_GROUP_COLUMNS = 98_304, 8

# Bytes for each row of a batch whose records the engine writes anew.
CODER_MODEL_BYTES = 32  # its share of the chunks' models, and of the spare room in their streams
PACKING_COPIES = 2  # of its new record: this batch's, and the last one's on its way to the host
COMPRESSING_COPIES = 5  # the same, with room for the encoder's worst case (2) and the joined streams (1)
COLUMN_COPIES = 2  # of its old record, as columns: coordinates and single bits take more room there

SMALLEST_BATCH = 100_000  # rows; a cloud that leaves room for fewer is cut into pieces instead
EFFICIENT_BATCH = 1_300_000  # rows; with fewer, a batch's fixed costs outweigh the memory saved
MOST_BATCHES = 16  # a huge cloud keeps enough of its memory for so few
WAITING_BATCHES, WAITING_ROWS = 15, 25_000_000  # whose classes may wait, to be encoded with the next batch's
RECORD_CODING_BYTES = 3_000_000_000  # worth a wait if each batch's records are decoded, which takes as long as a tile's
CARVED_BYTES = 1 << 30  # that a small tile asks for beyond its needs, for `Session.carving`

# A network.
NETWORK_BATCHES = 4  # in which a tile is written once its points have their classes

# Decoding.
DECODER_MODEL_BYTES = 800_000  # for each chunk, so that all of a tile's can be decoded at once
WHOLE_DECODING_BYTES = 640_000_000  # for an ordinary tile at once. It is worth a wait: each part would take as long
DECODING_SHARE = 0.7  # of the memory, for a file and its points; the rest is for the decoder's models
SELECTING_FACTOR = 1.5  # a file and its points, with room for the models and for the strips cut from them
PARTS_HELD = 3  # while decoding in parts: the one in use, the next, and as much again for models and strips
TAGGING_SHARE = 8  # one part in this many of the memory is surely left beside the decoded points
STREAMED_BYTES = 400_000_000  # of a huge file, with its points if the host decodes them, at a time
STREAMED_PARTS = 4  # a GPU takes up to so many parts' points at once, since a few chunks take it as long as thousands

# The host.
HOST_SHARE = 4  # the calls in flight may keep one part in this many of its memory for records or results
HOST_BATCH_BYTES = 1 << 28  # new records that a sink on the host takes at once
DOWNLOAD_BATCH_BYTES = 1 << 27  # small enough for a download to overlap the next batch
MOST_DOWNLOADS = 8  # beyond this, more batches overlap no better


@dataclass(frozen=True)
class Workload:
    """The size of one call."""

    recipe: Recipe
    points: int  # the halo included
    wide: bool
    row_bytes: int = 0  # what the caller needs for each row of a batch
    source: Source | None = None  # the file that the points have to be decoded from
    codes_records: bool = False  # whether each batch's whole records are decoded or encoded
    metres: float = math.inf  # that its own points span along x or y, if that is known

    def demand(self) -> Demand:
        least, most = self._need(min(self.points, SMALLEST_BATCH)), self._need(self.points)
        if self.source is None:
            return Demand(least, most)
        decoding = _decoded_bytes(self.source) + len(self.source.data)  # a second copy of the file covers the models
        least = max(least, decoding, min(most, RECORD_CODING_BYTES) if self.codes_records else 0)
        return Demand(least, most + decoding_demand(self.source).most)

    def fits(self, session: Session) -> bool:
        """Whether the whole cloud can be indexed at once."""
        if not session.splits:
            return True
        decodable = self.source is None or _decoded_bytes(self.source) < DECODING_SHARE * session.memory
        return decodable and self._need(min(self.points, SMALLEST_BATCH)) <= session.memory

    def batch_rows(self, session: Session) -> int:
        """How many rows fit beside the index. A cloud that was cut into pieces has left no index behind."""
        return self._rows_beside(session, self._index_bytes(session))

    def release_sorting_memory(self, session: Session) -> int:
        """Once the index is built, gives other tiles the memory that sorting took. Returns the rows of a batch."""
        if self.recipe.network and self.source:
            return self._after_network(session)
        index = self._index_bytes(session)
        if not self.codes_records:
            rows = max(EFFICIENT_BATCH, self.points // MOST_BATCHES)
            session.give_back(session.memory - index - rows * self._batch_bytes())
        return self._rows_beside(session, index)

    def coding_rows(self, session: Session, row_bytes: int) -> int:
        """The rows of a batch that a network turns into codes. It needs these bytes for each, and no sink waits."""
        return replace(self, row_bytes=row_bytes)._rows_beside(session, self._index_bytes(session))

    def _after_network(self, session: Session) -> int:
        """As `release_sorting_memory`. A network has left no index behind, and only a few columns."""
        columns = VALUE_BYTES * len(self.recipe.batch_columns)
        point_bytes = TAG_BYTES + FIELD_BYTES * len(self.recipe.carried_fields) + columns
        held, row_bytes = self.points * point_bytes if self._index_bytes(session) else 0, 2 * columns + self.row_bytes
        if not self.codes_records:
            session.give_back(session.memory - held - max(self.points // NETWORK_BATCHES, EFFICIENT_BATCH) * row_bytes)
        return max(1, min(session.batch_limit, (session.memory - held) // row_bytes))

    def _index_bytes(self, session: Session) -> int:
        return self.points * self._indexed_bytes() if session.splits and self.fits(session) else 0

    def _rows_beside(self, session: Session, index: int) -> int:
        return max(1, min(session.batch_limit, (session.memory - index) // self._batch_bytes()))

    def _need(self, batch_rows: int) -> int:
        steps = [step.memory(self.points, self.metres) for step in self.recipe.steps]
        steps += [self.points * carrying_bytes(self.recipe, self.source)] if self.source else []
        building = self.points * self._held_bytes() + max([self.points * SORT_BYTES, *steps])
        return max(building, self.points * self._indexed_bytes() + batch_rows * self._batch_bytes())

    def _tree_bytes(self) -> int:
        return WIDE_TREE_BYTES if self.wide else TREE_BYTES

    def _coordinate_bytes(self) -> int:
        return WIDE_POINT_BYTES + CONVERSION_BYTES if self.wide else POINT_BYTES

    def _held_bytes(self) -> int:
        """For each point, throughout the call: itself, its place in the tree, and what the recipe adds."""
        held = self._coordinate_bytes() + VALUE_BYTES
        held += VALUE_BYTES * len(self.recipe.step_columns) + FIELD_BYTES * len(self.recipe.carried_fields)
        if self.recipe.network:
            held += VALUE_BYTES * len(self.recipe.passed_on.columns)
        if Needs.HEIGHT in self.recipe.needs:
            held += self._tree_bytes()  # the ground has a tree of its own
        if self.recipe.search == "cuml":
            held += VALUE_BYTES * self.recipe.ks[-1] + SORT_BYTES  # the table of neighbours, and cuML's index
        return held

    def _indexed_bytes(self) -> int:
        normals = NORMAL_BYTES * self.recipe.output_scales if Needs.NORMALS in self.recipe.needs else 0
        if network := self.recipe.network:  # it needs the coordinates again
            return self._held_bytes() + self._tree_bytes() + normals + network.code_bytes
        freed = self._coordinate_bytes() - TAG_BYTES if self.source else 0  # once a tile is indexed, nothing holds them
        return self._held_bytes() - freed + self._tree_bytes() + normals

    def _batch_bytes(self) -> int:
        copies = 2 if self.recipe.step_columns else 1  # the searched columns, and all of them side by side
        return copies * VALUE_BYTES * len(self.recipe.columns) + QUERY_BYTES + self.row_bytes


@dataclass(frozen=True)
class Joining(Workload):
    """Writes a huge file from its parts' results, at most `points` at a time. It has no cloud, and so no index."""

    def demand(self) -> Demand:
        return Demand(min(self.points, SMALLEST_BATCH) * self.row_bytes, self.points * self.row_bytes)

    def release_sorting_memory(self, session: Session) -> int:
        return max(1, min(self.points, session.batch_limit, session.memory // self.row_bytes))


def _decoded_bytes(source: Source) -> int:
    return len(source.data) + POINT_BYTES * source.header.count


def decoding_demand(source: Source, more: int = 0) -> Demand:
    """For one pass over a file's points, which can be made in parts. The caller can use `more` bytes."""
    most = 2 * _decoded_bytes(source) + DECODER_MODEL_BYTES * len(source.chunks) + more
    return Demand(min(most, WHOLE_DECODING_BYTES), most)


def streaming_demand(source: Source, rows: int) -> Demand:
    """For such a pass over a huge file, `rows` at a time. That is worth a wait: fewer would take as long."""
    least, most = decoding_demand(source)
    wanted = PARTS_HELD * _decoded_bytes(source) * rows // max(source.header.count, 1)
    return Demand(max(least, min(wanted, most)), most)


def decoding_rows(session: Session, source: Source, row_bytes: int = 0) -> int:
    """How many points to decode at once in such a pass, if each needs `row_bytes` more."""
    rows, further = max(source.header.count, 1), row_bytes * source.header.count
    if SELECTING_FACTOR * _decoded_bytes(source) + further > session.memory:
        rows = rows * session.memory // (PARTS_HELD * _decoded_bytes(source) + further)
    return max(1, rows if session.splits else min(rows, session.batch_limit))


def streamed_rows(source: Source, part_points: int, on_gpu: bool) -> int:
    """How many of a huge file's points to read and decode at once."""
    row_bytes = source.header.file_size / max(source.header.count, 1) + (0 if on_gpu else source.header.record_length)
    return min(part_points * (STREAMED_PARTS if on_gpu else 1), int(STREAMED_BYTES / row_bytes))


def _tagging_bytes(recipe: Recipe) -> tuple[int, int]:
    """What the engine needs to thin a halo: for each point a copy and its place in a raster, and for the raster."""
    tagging = max(raster_step.TAGGING_BYTES * recipe.halo_has_extremes, tin_step.SHORE_BYTES * recipe.halo_has_shores)
    cells = (raster_step.PATCH_METRES + raster_step.ROUNDING_METRES) ** 2 * recipe.halo_has_extremes
    return POINT_BYTES + tagging if tagging else 0, cells * raster_step.TAGGING_CELL_BYTES


def cutting_demand(source: Source, recipe: Recipe) -> Demand:
    point_bytes, raster_bytes = _tagging_bytes(recipe)
    return decoding_demand(source, point_bytes * source.header.count + raster_bytes)


def tagging_rows(session: Session, recipe: Recipe, decoded: int) -> int:
    """How many points can be tagged at once for a thinned halo, beside so many `decoded` bytes."""
    point_bytes, raster_bytes = _tagging_bytes(recipe)
    return max(session.memory - decoded - raster_bytes, session.memory // TAGGING_SHARE) // max(point_bytes, 1)


def carrying_bytes(recipe: Recipe, source: Source) -> int:
    """What the engine needs for each decoded point, to take the fields that it carries from its record."""
    return reading_bytes(source) + FIELD_BYTES * len(recipe.carried_fields) if recipe.fields_from_records else 0


def encoder_model_rows(columns: int) -> int:
    """The rows of a batch that take as much memory as the models for one chunk's new layers."""
    models = -(-columns // ENCODER_GROUP_COLUMNS) * ENCODER_MODEL_BYTES
    return -(-models // ((VALUE_BYTES + SPLICING_BYTES_PER_COLUMN) * columns + QUERY_BYTES))


def rewriting_bytes(source: Source, new_length: int, format: str) -> int:
    """What the engine needs for each row of a batch, to write its record anew with this length."""
    old_length = source.header.record_length
    reading = 2 * old_length + CODER_MODEL_BYTES  # compressed and plain
    if format == "parquet":
        return reading + COLUMN_COPIES * old_length + new_length
    return reading + (COMPRESSING_COPIES if format == "laz" else PACKING_COPIES) * new_length


def classifying_bytes(classifying: Classifying) -> int:
    """What the engine needs for each row of a batch, to classify it."""
    values = len(classifying.inputs) + len(classifying.classes) + 2 * len(classifying.written)
    return VALUE_BYTES * values + CLASSIFYING_BYTES


def waiting_class_rows(batch_rows: int) -> int:
    """Once so many rows have their classes, those are encoded."""
    return min(WAITING_BATCHES * batch_rows, WAITING_ROWS)


def reading_bytes(source: Source) -> int:
    """What the engine needs for each row of a batch, to have its record: compressed, plain, and a changed copy."""
    return 3 * source.header.record_length + CODER_MODEL_BYTES


def sampling_bytes(source: Source, columns: int) -> int:
    """What the engine needs for each row of a batch, to pick samples: its record, fields and a copy of its values."""
    return reading_bytes(source) + COLUMN_COPIES * source.header.record_length + VALUE_BYTES * columns


def host_share(tiles_in_flight: int | None) -> int:
    """Bytes of host memory that one call may keep for its records, or for its results."""
    return host.memory() // HOST_SHARE // (tiles_in_flight or 1)


def host_batch_rows(record_length: int) -> int:
    """The most rows that a sink on the host takes at once."""
    return HOST_BATCH_BYTES // record_length


def gathered_bytes(recipe: Recipe, points: int) -> int:
    """What a part's points take, with their rows in the file, while the rest of its chunks are decoded."""
    return points * (POINT_BYTES + FIELD_BYTES * len(recipe.carried_fields) + FILE_ROW_BYTES)


def joining(recipe: Recipe, part_points: int, stored_bytes: int, output_bytes: int) -> Joining:
    """The bytes are for each row. What is stored is on the engine twice: as it was read, and in the file's order."""
    rows = min(part_points, HOST_BATCH_BYTES // stored_bytes)
    return Joining(recipe, rows, False, 2 * stored_bytes + QUERY_BYTES + output_bytes)


def download_batch_rows(points: int, columns: int) -> int:
    """The most rows in a batch whose columns go back to NumPy arrays."""
    return max(DOWNLOAD_BATCH_BYTES // (VALUE_BYTES * columns), points // MOST_DOWNLOADS)
