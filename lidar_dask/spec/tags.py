"""The bits of the one-byte tag that each point carries beside its coordinates."""

ANY_POINT = 0  # as a set of bits that a point must have
GROUND = 1
IGNORED = 2
NOISE = 4  # these two are only counted
WITHHELD = 8
CHANNEL_SHIFT = 4  # two bits
MULTIPLE = 64  # its pulse had several returns
EXTREME = 128  # it is the lowest or the highest in its cell of the raster
