import struct

import laspy
import numpy as np
import pytest

from tf_seg.data.feature_columns import read_columns
from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, check_writable, open_cloud, read_cloud, write_cloud, write_labelled

WRITTEN = [".las", ".laz", ".ply", ".csv", ".pts", ".npy"]
XYZ = np.arange(12.0).reshape(4, 3)
CODES = np.array([2, 6, 2, 5])
FIRST, SECOND = np.float32([0.5, 0.25, 1, 0]), np.float32([0.75, 1, 0.5, 0.125])


def label(source, destination, field=None, **extra):
    check_writable(open_cloud(source), destination, CODES, field, extra)
    write_labelled(open_cloud(source), destination, CODES, field, extra)
    return destination


def with_dimension(path, values, **description):
    header = laspy.LasHeader(point_format=6)
    header.add_extra_dim(laspy.ExtraBytesParams(type=values.dtype, **description))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(values), header=header))
    las.points.array[description["name"]] = values
    las.write(path)
    return path


def declared_limits(path):
    """The names of the extra dimensions that declare a minimum or a maximum."""
    return [
        item.format_name()
        for item in laspy.read(path).vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
        if item.options & 6
    ]


@pytest.mark.parametrize(
    ("first", "second"), [*zip(WRITTEN, WRITTEN, strict=True), (".ply", ".laz"), (".laz", ".csv"), (".csv", ".npy")]
)
def test_labelling_again_replaces_the_scores_of_the_last_time(tmp_path, caplog, first, second):
    write_cloud(Cloud(XYZ), tmp_path / "a.ply")
    once = label(tmp_path / "a.ply", tmp_path / f"b{first}", confidence=FIRST, probability_2=SECOND)
    twice = label(once, tmp_path / f"c{second}", confidence=SECOND, probability_2=FIRST, probability_6=FIRST)
    thrice = label(twice, tmp_path / f"d{second}", confidence=SECOND)
    for fields in (read_cloud(twice).fields, read_cloud(thrice).fields):
        scores = {name: values.tolist() for name, values in fields.items() if "confidence" in name or "prob" in name}
        assert scores == {"confidence": [*SECOND], "probability_2": [*FIRST], "probability_6": [*FIRST]}
    assert not caplog.records


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize(("own", "labels"), [(np.float32([3, 1, 12, 0]), CODES), (FIRST, None)])
def test_a_scanners_own_confidence_is_kept(tmp_path, caplog, suffix, own, labels):
    write_cloud(Cloud(XYZ, labels=labels, fields={"confidence": own}), tmp_path / f"a{suffix}")
    once = label(tmp_path / f"a{suffix}", tmp_path / f"b{suffix}", confidence=FIRST / 2)
    assert "the new values are in classification_confidence" in caplog.text
    fields = read_cloud(label(once, tmp_path / f"c{suffix}", confidence=SECOND)).fields
    assert {name: [*values] for name, values in fields.items() if "confidence" in name} == {
        "confidence": [*own],
        "classification_confidence": [*SECOND],
    }


@pytest.mark.parametrize("suffix", [".laz", ".csv"])
def test_labels_in_a_second_field_get_a_confidence_of_their_own(tmp_path, suffix):
    write_cloud(Cloud(XYZ), tmp_path / f"a{suffix}")
    once = label(tmp_path / f"a{suffix}", tmp_path / f"b{suffix}", confidence=FIRST)
    twice = label(once, tmp_path / f"c{suffix}", "other", confidence=FIRST / 2)
    fields = read_cloud(label(twice, tmp_path / f"d{suffix}", "other", confidence=SECOND)).fields
    assert [*fields["confidence"], *fields["other_confidence"]] == [*FIRST, *SECOND]


def test_a_list_of_labels_takes_no_scores_even_where_the_source_has_some(tmp_path):
    write_cloud(Cloud(XYZ, labels=CODES, fields={"confidence": FIRST}), tmp_path / "a.ply")
    with pytest.raises(TfSegError, match="no room for confidence"):
        label(tmp_path / "a.ply", tmp_path / "b.labels", confidence=SECOND)


def test_written_dimensions_declare_no_false_limits(tmp_path):
    write_cloud(Cloud(XYZ, fields={"depth": np.array([5.0, 6, 7, 8])}), tmp_path / "new.laz")
    assert list(laspy.read(tmp_path / "new.laz")["depth"]) == [5, 6, 7, 8]
    assert declared_limits(tmp_path / "new.laz") == []
    source = with_dimension(tmp_path / "a.las", np.uint8([1, 1, 1, 1]), name="Predicted")
    assert declared_limits(label(source, tmp_path / "added.las", score=FIRST)) == ["Predicted"]
    assert declared_limits(label(source, tmp_path / "replaced.las", "predicted")) == []
    assert declared_limits(label(source, tmp_path / "both.las", "predicted", score=FIRST)) == []


@pytest.mark.parametrize(
    ("stored", "description", "expected"),
    [
        (np.float32([2.5, -9999, 0]), {}, [2.5, np.nan, 0]),
        (np.float32([2.5, -99.9, 0]), {}, [2.5, np.nan, 0]),
        (np.uint8([7, 255, 0]), {}, [7, np.nan, 0]),
        (np.int32([2**24 + 1, -1, 0]), {}, [2**24 + 1, np.nan, 0]),
        (np.int16([4, -32768, 0]), {"scales": [0.5], "offsets": [3]}, [5, np.nan, 3]),
    ],
)
def test_no_data_is_missing_and_is_written_back_as_it_was(tmp_path, stored, description, expected):
    path = with_dimension(tmp_path / "a.las", stored, name="depth", **description)
    data = bytearray(path.read_bytes())
    name = data.index(b"depth")
    data[name - 1] |= 1
    struct.pack_into({"f": "<d", "u": "<Q", "i": "<q"}[stored.dtype.kind], data, name + 36, round(stored[1].item(), 1))
    path.write_bytes(data)
    cloud = read_cloud(path)
    np.testing.assert_array_equal(cloud.fields["depth"], expected)
    assert read_columns(cloud, ["depth"])[1, 0] == 0
    write_labelled(open_cloud(path), tmp_path / "b.las", cloud.labels)
    assert (tmp_path / "b.las").read_bytes() == data
