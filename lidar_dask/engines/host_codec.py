"""The codec that runs on the host. It reads every file, for either engine."""

import numpy as np

from ..formats.records import read_points
from ..formats.source import Source
from ..spec.recipe import Recipe
from .base import Array, Codec, Points, Session


class HostCodec(Codec):
    name = "host"

    def supports(self, source: Source) -> bool:
        return True

    def decode(self, session: Session, source: Source, chunks: slice, recipe: Recipe, xy_only: bool = False) -> Points:
        with session.meter.stage("decode"):
            xyz, tags = read_points(source, chunks, recipe, xy_only)
        return Points(session.upload(xyz), session.upload(tags))

    def encode_layers(self, session: Session, rows: Array, tags: Array, starts: np.ndarray) -> tuple[np.ndarray, Array]:
        from .layer_encoder import encode_layers  # numba is slow to import, and the GPU engine has its own encoder

        with session.meter.stage("encode"):
            sizes, layers = encode_layers(session.to_host(rows), session.to_host(tags), starts)
        return sizes, session.upload(layers)
