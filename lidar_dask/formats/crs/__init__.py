"""A tile's frame: the unit of each axis, the scale of its projection, and which tiles may border it."""

from .decision import Crs, read_crs
from .identity import Relation

__all__ = ["Crs", "Relation", "read_crs"]
