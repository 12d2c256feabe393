"""The colours of classes, in pictures and in rasters."""

CLASS_COLOURS = {
    0: "#b0b0b0",
    1: "#707a84",
    2: "#d9bf8c",
    3: "#b5de8c",
    4: "#5db85c",
    5: "#1b6e34",
    6: "#d1442e",
    7: "#ff00ff",
    9: "#3b82d6",
    17: "#8452b8",
    18: "#ff00ff",
}
SPARE_COLOURS = ("#f2c500", "#00b7c2", "#f28e2b", "#2b2b6e", "#f7a1c4", "#6b4226", "#000000")


def colour_table() -> dict[int, tuple[int, int, int, int]]:
    """Red, green, blue and opacity for each class. The last stands for no data."""
    colours = (CLASS_COLOURS.get(code) or SPARE_COLOURS[code % len(SPARE_COLOURS)] for code in range(255))
    table = [(red, green, blue, 255) for red, green, blue in (bytes.fromhex(colour[1:]) for colour in colours)]
    return dict(enumerate([*table, (0, 0, 0, 0)]))
