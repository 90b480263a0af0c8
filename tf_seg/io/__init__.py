"""Point cloud files. Nothing here imports TensorFlow, and a format's library loads only when a file needs it."""

from tf_seg.io.cloud import COLOR_SCALES, Cloud, color_peak, color_scale
from tf_seg.io.cloud_files import check_writable, default_suffix, open_cloud, read_cloud, write_cloud, write_labelled
from tf_seg.io.discovery import find_clouds
from tf_seg.io.formats.text.rows import read_table
from tf_seg.io.reader import Reader, ReadOptions
from tf_seg.io.spacing import point_spacing
from tf_seg.io.summary import Summary, summarize
from tf_seg.io.units import describe_units

__all__ = [
    "COLOR_SCALES",
    "Cloud",
    "ReadOptions",
    "Reader",
    "Summary",
    "check_writable",
    "color_peak",
    "color_scale",
    "default_suffix",
    "describe_units",
    "find_clouds",
    "open_cloud",
    "point_spacing",
    "read_cloud",
    "read_table",
    "summarize",
    "write_cloud",
    "write_labelled",
]
