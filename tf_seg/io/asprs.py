"""The standard classes of LAS files (ASPRS LAS 1.4 R15, tables 9 and 17)."""

from tf_seg.io.reader import Reader

NEVER_CLASSIFIED, UNCLASSIFIED = 0, 1
NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    8: "model key point",
    9: "water",
    10: "rail",
    11: "road surface",
    12: "overlap",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
    19: "overhead structure",
    20: "ignored ground",
    21: "snow",
    22: "temporal exclusion",
}


def has_standard_classes(reader: Reader) -> bool:
    """Whether the file's labels are LAS's own classification field."""
    return reader.is_las and reader.label_field == "classification"
