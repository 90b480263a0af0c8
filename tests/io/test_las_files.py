import json
import shutil
import struct
import subprocess

import laspy
import lazrs
import numpy as np
import pyproj
import pytest
from laspy.vlrs.vlrlist import VLRList

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, ReadOptions, check_writable, open_cloud, read_cloud, write_cloud, write_labelled

US_FOOT = 1200 / 3937
REAL = [
    "lidar-hd/train/coclico_ref.laz",
    "lidar-hd/train/corse.laz",
    "lidar-hd/train/bat.laz",
    "lidar-hd/test/town_77050_627760.laz",
    "ahn/delft_2.laz",
    "formats/autzen_trim.laz",
    "formats/extrabytes.las",
    "formats/1_4_w_evlr.las",
    "formats/simple.las",
    "formats/simple.copc.laz",
]


def noise(path, point_format=6, count=300, vlrs=(), version=None, one_waveform_channel=True):
    """A file, written by laspy, in which every bit of every record is random."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales = [1e-7, 1e-7, 1e-8]
    header.offsets = [1000, 1000, 0]
    header.add_extra_dim(laspy.ExtraBytesParams("Amplitude", "i2", scales=[0.5], offsets=[3]))
    header.vlrs.extend([laspy.VLR("vendor", 7, "notes", b"\0\1\2 kept"), *vlrs])
    header.extra_vlr_bytes = b"\xdd\xcc"
    raw = np.random.default_rng(point_format).bytes(count * header.point_format.size)
    las = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(bytearray(raw), header.point_format))
    if point_format >= 9 and one_waveform_channel:
        las.scanner_channel[:] = 2
    if header.version.minor == 4:
        las.evlrs = VLRList([laspy.VLR("vendor", 8, "more", b"after the points")])
    las.write(path)
    return path


def records(path):
    points = laspy.read(path).points.array
    return points.view(np.uint8).reshape(len(points), points.dtype.itemsize).copy()


def anatomy(path):
    """The header without its offsets, and the VLRs, padding and EVLRs as bytes."""
    data = path.read_bytes()
    size, start, count = struct.unpack_from("<HII", data, 94)
    header, position, vlrs = bytearray(data[:size]), size, []
    for _ in range(count):
        end = position + 54 + struct.unpack_from("<H", data, position + 20)[0]
        vlrs.append(data[position:end])
        position = end
    evlr_start, evlr_count = struct.unpack_from("<QI", data, 235) if data[25] == 4 else (0, 0)
    header[235:243] = bytes(len(header[235:243]))
    return bytes(header), vlrs, data[position:start], data[evlr_start:] if evlr_count else b""


def with_classes(rows, point_format, labels):
    if point_format < 6:
        rows[:, 15] = rows[:, 15] & 0xE0 | labels
    else:
        rows[:, 16] = labels
    return rows


def codes(reader):
    return np.random.default_rng(0).integers(0, reader.code_range(reader.label_field)[1] + 1, reader.count)


def patch(path, offset, form, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, offset, *values)
    path.write_bytes(data)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_only_the_class_changes_in_each_point_format(tmp_path, point_format, suffix):
    source, result = noise(tmp_path / f"in{suffix}", point_format), tmp_path / f"out{suffix}"
    reader = open_cloud(source)
    assert reader.code_range(reader.label_field)[1] == (31 if point_format < 6 else 255)
    write_labelled(reader, result, codes(reader))
    assert np.array_equal(records(result), with_classes(records(source), point_format, codes(reader)))
    assert anatomy(result) == anatomy(source)


@pytest.mark.parametrize("name", REAL)
def test_real_tiles_change_only_in_their_class_or_their_added_dimensions(shared, tmp_path, name):
    source = shared / "data" / name
    reader, result, before = open_cloud(source), tmp_path / source.name, records(source)
    labels, score = codes(reader), np.linspace(0, 1, reader.count, dtype=np.float32)
    write_labelled(reader, result, labels, field="predicted", extra={"score": score})
    after = laspy.read(result)
    assert np.array_equal(after.points.array.view(np.uint8).reshape(len(before), -1)[:, :-5], before)
    assert np.array_equal(after["predicted"], labels)
    assert np.array_equal(after["score"], score)
    assert open_cloud(result).fields == (*reader.fields, "predicted", "score")

    if not name.endswith(".copc.laz"):  # The offsets in an octree move.
        write_labelled(reader, result, labels)
        assert np.array_equal(records(result), with_classes(before, source.read_bytes()[104] & 0x3F, labels))
        assert anatomy(result) == anatomy(source)


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
@pytest.mark.parametrize("name", [REAL[0], "formats/extrabytes.las", "formats/simple.copc.laz"])
def test_pdal_reads_added_dimensions(shared, tmp_path, name):
    source = shared / "data" / name
    reader, result = open_cloud(source), tmp_path / source.name
    labels = codes(reader) % 12  # In the older point formats, PDAL turns class 12 into the overlap flag.
    write_labelled(reader, result, labels, extra={"score": np.full(reader.count, 0.25, np.float32)})
    command = ["pdal", "info", "--stats", "--dimensions", "Classification,score", result]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    found = {item["name"]: (item["count"], item["average"]) for item in report["stats"]["statistic"]}
    assert found["score"] == (reader.count, 0.25)
    assert found["Classification"] == (reader.count, pytest.approx(labels.mean()))


def paged(source, path):
    """A copy of a COPC file whose root page only points at a second page."""
    data = source.read_bytes()
    root, size = struct.unpack_from("<QQ", data, 469)
    path.write_bytes(data + struct.pack("<4iQii", 0, 0, 0, 0, root, size, -1))
    patch(path, root - 40, "<Q", size + 32)
    patch(path, 469, "<QQ", len(data), 32)
    return path


@pytest.mark.parametrize(("extra", "is_paged"), [((), False), (("score",), False), (("score",), True)])
def test_copc_keeps_its_order_and_answers_the_same_queries(shared, tmp_path, extra, is_paged):
    source, result = shared / "data/formats/simple.copc.laz", tmp_path / "out.copc.laz"
    source = paged(source, tmp_path / "paged.copc.laz") if is_paged else source
    reader = open_cloud(source)
    labels = laspy.read(source).X % 200
    write_labelled(reader, result, labels, extra={name: labels.astype(np.float32) for name in extra})
    assert np.array_equal(records(result)[:, :36], with_classes(records(source), 7, labels))
    if not extra:
        assert anatomy(result)[0] == anatomy(source)[0]
        assert anatomy(result)[1][1:] == anatomy(source)[1][1:]
    with laspy.CopcReader.open(source) as before, laspy.CopcReader.open(result) as after:
        for level in range(4):
            expected, found = before.query(level=level), after.query(level=level)
            assert len(found) > 0
            assert np.array_equal(found.gps_time, expected.gps_time)
            assert np.array_equal(found.classification, found.X % 200)


def test_copc_written_as_las_sheds_its_octree(shared, tmp_path):
    source = shared / "data/formats/simple.copc.laz"
    write_labelled(open_cloud(source), tmp_path / "out.las", read_cloud(source).labels)
    result = laspy.read(tmp_path / "out.las")
    assert [vlr.user_id for vlr in [*result.vlrs, *(result.evlrs or [])]] == ["LASF_Projection"]
    assert np.array_equal(records(tmp_path / "out.las"), records(source))


def test_las_through_laz_comes_back_byte_for_byte(tmp_path):
    source = noise(tmp_path / "a.las", 8, count=60_000)
    labels = read_cloud(source).labels
    write_labelled(open_cloud(source), tmp_path / "b.laz", labels)
    write_labelled(open_cloud(tmp_path / "b.laz"), tmp_path / "c.las", labels)
    assert (tmp_path / "c.las").read_bytes() == source.read_bytes()


def test_waveforms_inside_a_1_3_file_move_with_their_offset(tmp_path):
    source = noise(tmp_path / "a.las", 4, version="1.3")
    patch(source, 227, "<Q", source.stat().st_size)
    source.write_bytes(source.read_bytes() + b"waveform record")
    write_labelled(open_cloud(source), tmp_path / "b.laz", np.ones(300, int), field="new")
    data = (tmp_path / "b.laz").read_bytes()
    assert data[struct.unpack_from("<Q", data, 227)[0] :] == b"waveform record"


@pytest.mark.parametrize("point_format", [9, 10])
def test_wave_packets_on_several_channels_are_written_as_las_only(tmp_path, point_format):
    source = noise(tmp_path / "a.las", point_format, one_waveform_channel=False)
    with pytest.raises(TfSegError, match=r"wave packets.*Write \.las"):
        check_writable(open_cloud(source), tmp_path / "b.laz", [2])
    write_labelled(open_cloud(source), tmp_path / "b.las", read_cloud(source).labels)
    assert (tmp_path / "b.las").read_bytes() == source.read_bytes()


def test_older_wave_packets_are_compressed_under_the_version_that_laszip_reads(tmp_path):
    source = noise(tmp_path / "a.las", 5)
    write_labelled(open_cloud(source), tmp_path / "b.laz", read_cloud(source).labels)
    assert struct.pack("<3H", 9, 29, 1) in anatomy(tmp_path / "b.laz")[1][-1]
    assert np.array_equal(records(tmp_path / "b.laz"), records(source))


def test_undescribed_bytes_are_described_before_a_dimension_is_added(tmp_path):
    source = noise(tmp_path / "a.las")
    source.write_bytes(source.read_bytes().replace(b"LASF_Spec", b"somebody_"))
    write_labelled(open_cloud(source), tmp_path / "b.las", np.arange(300), field="new")
    assert np.array_equal(laspy.read(tmp_path / "b.las")["new"], np.arange(300))


@pytest.mark.parametrize("point_format", [3, 8])
def test_fields_match_laspy_in_chunks_of_any_size(tmp_path, point_format):
    source = noise(tmp_path / "a.laz", point_format)
    chunks, las = list(open_cloud(source).chunks(128)), laspy.read(source)
    cloud = Cloud.concatenate(chunks)
    assert [len(chunk) for chunk in chunks] == [128, 128, 44]
    assert np.array_equal(cloud.xyz, las.xyz)
    assert np.array_equal(cloud.labels, las.classification)
    assert np.array_equal(cloud.colors, np.stack([las.red, las.green, las.blue], axis=1))
    for name in ("intensity", "return_number", "number_of_returns", "withheld", "Amplitude"):
        assert np.array_equal(cloud.fields[name.lower()], las[name])


def test_every_extra_bytes_record_is_read(shared):
    fields = open_cloud(shared / "data" / REAL[0]).fields
    assert fields[-5:] == ("deviation", "confidence", "distance", "group", "normal")


def test_labels_can_live_in_another_dimension(tmp_path):
    source = noise(tmp_path / "a.las", 1)
    reader = open_cloud(source, ReadOptions(label_field="UserData"))
    write_labelled(reader, tmp_path / "b.las", np.full(300, 200))
    expected = records(source)
    expected[:, 17] = 200
    assert np.array_equal(records(tmp_path / "b.las"), expected)
    assert "classification" in reader.fields


@pytest.mark.parametrize(
    ("destination", "arguments", "message"),
    [
        ("b.las", {"codes": [2, 65]}, "65 does not fit.*0 to 31"),
        ("b.las", {"codes": [-1]}, "-1 does not fit"),
        ("b.las", {"codes": [2], "field": "amplitude"}, "is scaled"),
        ("b.las", {"codes": [2], "field": "X"}, "overwrite x"),
        ("b.las", {"codes": [2], "field": "p", "extra": ["P"]}, "already a field"),
        ("b.las", {"codes": [2], "extra": ["p" * 33]}, "32 bytes"),
        ("b.copc.laz", {"codes": [2]}, "no COPC octree"),
        ("b.obj", {"codes": [2]}, r"\.laz"),
        ("b.labels", {"codes": [2], "extra": ["score"]}, "no room for score"),
        ("a.las", {"codes": [2]}, "same file"),
    ],
)
def test_what_cannot_be_written_is_refused_beforehand(tmp_path, destination, arguments, message):
    with pytest.raises(TfSegError, match=message):
        check_writable(open_cloud(noise(tmp_path / "a.las", 1)), tmp_path / destination, **arguments)


def test_a_code_above_31_is_never_truncated(tmp_path):
    reader = open_cloud(noise(tmp_path / "a.las", 1))
    with pytest.raises(TfSegError, match="65"):
        write_labelled(reader, tmp_path / "b.las", np.full(300, 65))
    write_labelled(reader, tmp_path / "b.las", np.full(300, 65), field="predicted")
    assert set(read_cloud(tmp_path / "b.las", label_field="predicted").labels) == {65}


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [1, 6])
def test_a_file_cut_anywhere_is_refused_when_opened(tmp_path, suffix, point_format):
    path = noise(tmp_path / f"cut{suffix}", point_format)
    data = path.read_bytes()
    for size in [0, 3, 100, 230, 400, 700, len(data) // 2, len(data) - 20]:
        path.write_bytes(data[:size])
        with pytest.raises(TfSegError, match=r"cut\.la. is truncated or corrupt"):
            open_cloud(path)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("offset", "form"), [(247, "<Q"), (100, "<I"), (243, "<I")])
def test_a_header_that_claims_billions_is_refused_when_opened(tmp_path, suffix, offset, form):
    path = noise(tmp_path / f"big{suffix}")
    patch(path, offset, form, 4_000_000_000)
    with pytest.raises(TfSegError, match="4,000,000,000"):
        open_cloud(path)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_count_that_was_never_filled_in_is_refused(tmp_path, suffix):
    path = noise(tmp_path / f"a{suffix}", 1)
    patch(path, 107, "<I", 0)
    with pytest.raises(TfSegError, match="0 points"):
        open_cloud(path)


def test_damage_within_compressed_points_is_refused_and_leaves_no_output(tmp_path):
    path = noise(tmp_path / "a.laz", 1)
    patch(path, 107, "<I", 3000)
    with pytest.raises(TfSegError, match=r"a\.laz is truncated or corrupt"):
        write_labelled(open_cloud(path), tmp_path / "b.laz", np.ones(3000, int))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_an_empty_file_gives_an_empty_result(tmp_path, suffix):
    source, result = noise(tmp_path / f"a{suffix}", count=0), tmp_path / f"b{suffix}"
    write_labelled(open_cloud(source), result, np.empty(0, int), extra={"score": np.empty(0, np.float32)})
    assert len(laspy.read(result)) == len(read_cloud(result)) == 0


def wkt(text):
    return laspy.VLR("LASF_Projection", 2112, "", text.encode() + b"\0")


def geo_keys(keys):
    entries = [[1, 1, 0, len(keys)], *([key, 0, 1, value] for key, value in keys.items())]
    return laspy.VLR("LASF_Projection", 34735, "", np.array(entries, "<u2").tobytes())


@pytest.mark.parametrize(
    ("vlr", "units", "note"),
    [
        (geo_keys({3072: 2154, 4096: 5720}), (1, 1, 1), None),
        (geo_keys({3072: 2154}), (1, 1, 1), "nothing of height, so metres are assumed"),
        (geo_keys({3072: 2263}), (US_FOOT,) * 3, "nothing of height, so US survey feet are assumed"),
        (geo_keys({3072: 32767, 3076: 9002}), (0.3048,) * 3, "feet"),
        (geo_keys({3072: 26910, 4099: 9002}), (1, 1, 0.3048), "metres in plan and feet in height"),
        (geo_keys({3072: 26910, 4096: 6360}), (1, 1, US_FOOT), "in height"),
        (geo_keys({3072: 1111}), (1, 1, 1), "metres are assumed"),
        (geo_keys({1024: 2, 2048: 4326}), (1, 1, 1), "coordinates are not"),
        (wkt(pyproj.CRS("EPSG:2263+5703").to_wkt()), (US_FOOT, US_FOOT, 1), "metres in height"),
        (wkt("PROJCS[nonsense"), (1, 1, 1), "metres are assumed"),
    ],
)
def test_units_come_from_the_crs_and_the_option_overrules_it(tmp_path, vlr, units, note):
    path = noise(tmp_path / "a.las", 1, vlrs=[vlr])
    reader = open_cloud(path)
    assert reader.units == units
    assert reader.units_note is None if note is None else note in reader.units_note
    cloud = read_cloud(path, units="ft,cm")
    assert np.array_equal(cloud.metres, cloud.xyz * [0.3048, 0.3048, 0.01])


@pytest.mark.parametrize(
    ("name", "units"),
    [("autzen_trim.laz", (0.3048,) * 3), ("test1_4.las", (US_FOOT,) * 3), ("simple.copc.laz", (1, 1, US_FOOT))],
)
def test_real_files_state_their_units(shared, name, units):
    reader = open_cloud(shared / "data/formats" / name)
    assert reader.units == units
    assert "`units`" in reader.units_note


def test_degrees_are_refused_with_or_without_a_crs(shared, tmp_path):
    source, bare = shared / "data/formats/epsg_4326.las", tmp_path / "bare.las"
    bare.write_bytes(source.read_bytes().replace(b"LASF_Projection", b"something_else_"))
    for path, options in [(source, ReadOptions()), (source, ReadOptions(units="m")), (bare, ReadOptions())]:
        with pytest.raises(TfSegError, match=r"degrees\. Reproject"):
            open_cloud(path, options)


def test_a_new_las_holds_decimal_coordinates_colours_and_every_field(tmp_path, caplog):
    xyz = np.array([[770500.1234, 6277500.5, 20.25], [770600.0001, 6277400.75, -3.0]])
    fields = {"intensity": np.array([-0.5, 2.0]), "return_number": np.array([2.0, 3.0]), "depth": np.array([7, 8])}
    write_cloud(Cloud(xyz, np.array([[255, 0, 1], [2, 3, 4]]), np.array([2, 65]), fields), tmp_path / "a.laz")
    las = laspy.read(tmp_path / "a.laz")
    assert np.array_equal(las.xyz.round(7), xyz)
    assert list(las.red) == [65535, 514]
    assert list(las.classification) == [2, 65]
    assert list(las.return_number) == [2, 3]
    assert list(las["source_intensity"]) == [-0.5, 2]
    assert list(las["depth"]) == [7, 8]
    assert not caplog.records


def test_a_new_las_says_when_it_rounds_and_refuses_what_it_cannot_hold(tmp_path, caplog):
    write_cloud(Cloud([[np.pi, 0, 0], [1000, 0, 0]]), tmp_path / "a.las")
    assert "rounds the coordinates to 1e-06" in caplog.text
    for cloud, message in [
        (Cloud([[0, 0, 0], [np.nan, 0, 0]]), "NaN"),
        (Cloud([[0.001, 0, 0], [1e9, 0, 0]]), "too wide"),
        (Cloud([[0, 0, 0]], labels=[256]), "256 does not fit"),
    ]:
        with pytest.raises(TfSegError, match=message):
            write_cloud(cloud, tmp_path / "b.las")


@pytest.mark.parametrize("point_format", [1, 6])
def test_a_laz_that_holds_more_than_its_header_counts_is_refused(tmp_path, point_format):
    path = noise(tmp_path / "a.laz", point_format, count=60_000)
    assert open_cloud(path).count == 60_000
    for count in (59_999, 51_000, 50_000, 49_000):
        patch(path, *((107, "<I") if point_format < 6 else (247, "<Q")), count)
        with pytest.raises(TfSegError, match=rf"a\.laz is truncated or corrupt: its header \w+ {count:,} points"):
            open_cloud(path)


@pytest.mark.parametrize("count", [1, 2, 50_000, 50_001])
@pytest.mark.parametrize("point_format", [0, 7])
def test_a_right_count_is_accepted_however_full_the_last_chunk(tmp_path, point_format, count):
    las = laspy.create(point_format=point_format)
    las.X = np.zeros(count, np.int32)
    las.write(tmp_path / "a.laz")
    assert len(read_cloud(tmp_path / "a.laz")) == count


def test_uncounted_points_are_told_from_padding(tmp_path):
    path = noise(tmp_path / "a.las", 1)
    path.write_bytes(path.read_bytes() + bytes(77))
    assert open_cloud(path).count == 300
    patch(path, 107, "<I", 200)
    with pytest.raises(TfSegError, match="counts 200 points"):
        open_cloud(path)


def one_node_copc(path, chunk_size):
    """A COPC file of 400 points, put together by hand from one chunk that lazrs compressed."""
    rows = records(noise(path, count=400))[:, :30].copy()
    vlr = lazrs.LazVlr.new_for_compression(6, 0, True)
    laszip = bytearray(vlr.record_data())
    struct.pack_into("<I", laszip, 12, chunk_size)
    header = bytearray(path.read_bytes()[:375])
    start = 375 + 54 + 160 + 54 + len(laszip)
    with path.open("wb") as file:
        file.seek(start)
        compressor = lazrs.ParLasZipCompressor(file, vlr)
        compressor.reserve_offset_to_chunk_table()
        compressor.compress_chunks([rows.reshape(-1)])
        compressor.done()
    body = path.read_bytes()[start:]
    end, (table,) = start + len(body), struct.unpack_from("<Q", body)
    struct.pack_into("<IIBH", header, 96, start, 2, 0x86, 30)
    struct.pack_into("<QI", header, 235, end, 1)
    info = struct.pack("<5d2Q104x", 0, 0, 0, 2200, 10, end + 60, 32)
    vlrs = [(b"copc", 1, info), (b"laszip encoded", 22204, laszip)]
    head = b"".join(struct.pack("<2x16sHH32x", user, number, len(data)) + data for user, number, data in vlrs)
    node = struct.pack("<2x16sHQ32x4iQii", b"copc", 1000, 32, 0, 0, 0, 0, start + 8, table - start - 8, 400)
    path.write_bytes(header + head + body + node)
    return rows


@pytest.mark.parametrize("extra", [{}, {"score": np.ones(400, np.float32)}])
@pytest.mark.parametrize("chunk_size", [0, 2**32 - 1])
def test_copc_stays_copc_under_either_mark_of_variable_chunks(tmp_path, chunk_size, extra):
    source, result = tmp_path / "a.copc.laz", tmp_path / "b.copc.laz"
    rows, labels = one_node_copc(source, chunk_size), np.arange(400) % 20
    write_labelled(open_cloud(source), result, labels, extra=extra)
    with laspy.CopcReader.open(result) as reader:
        assert np.array_equal(reader.query().classification, labels)
    assert np.array_equal(records(result)[:, :30], with_classes(rows, 6, labels))
    assert anatomy(result)[1][1][54 + 12 : 54 + 16] == b"\xff" * 4
    patch(source, 247, "<Q", 399)
    with pytest.raises(TfSegError, match="399 points"):
        open_cloud(source)


@pytest.mark.parametrize("vlrs", [[], [laspy.VLR("kopc", 1, "", bytes(160))]], ids=["no records", "stale records"])
@pytest.mark.parametrize("name", ["b.copc.laz", "b.laz", "b.las"])
def test_a_plain_laz_that_is_called_copc_is_written_plain(tmp_path, name, vlrs):
    source = noise(tmp_path / "a.copc.laz", count=400, vlrs=vlrs)
    source.write_bytes(source.read_bytes().replace(b"kopc", b"copc"))
    write_labelled(open_cloud(source), tmp_path / name, np.full(400, 2))
    assert list(laspy.read(tmp_path / name).classification) == [2] * 400
    assert b"copc" not in b"".join(anatomy(tmp_path / name)[1])


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("minor", [3, 4])
def test_a_header_that_is_as_short_as_an_older_versions_is_read(tmp_path, suffix, minor):
    source, result = noise(tmp_path / "a.las", 1, count=400, version="1.2"), tmp_path / f"b{suffix}"
    expected = with_classes(records(source), 1, 2)
    patch(source, 25, "B", minor)
    write_labelled(open_cloud(source), result, np.full(400, 2))
    assert len(read_cloud(result)) == 400
    patch(result, 25, "B", 2)
    assert np.array_equal(records(result), expected)
