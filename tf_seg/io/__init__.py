"""Point clouds and their files. Nothing here imports TensorFlow, and a format's library loads only when needed."""

from tf_seg.io.cloud import Cloud
from tf_seg.io.cloud import color_peak as color_peak
from tf_seg.io.cloud import color_scale as color_scale
from tf_seg.io.cloud_files import check_writable as check_writable
from tf_seg.io.cloud_files import default_suffix as default_suffix
from tf_seg.io.cloud_files import open_cloud, read_cloud, write_cloud, write_labelled
from tf_seg.io.discovery import find_clouds
from tf_seg.io.formats.text.rows import read_table
from tf_seg.io.reader import Reader, ReadOptions
from tf_seg.io.spacing import point_spacing as point_spacing
from tf_seg.io.summary import Summary, summarize
from tf_seg.io.units import describe_units as describe_units

# What users call. The other names are for the rest of the library.
__all__ = [
    "Cloud",
    "ReadOptions",
    "Reader",
    "Summary",
    "find_clouds",
    "open_cloud",
    "read_cloud",
    "read_table",
    "summarize",
    "write_cloud",
    "write_labelled",
]
