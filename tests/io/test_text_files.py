import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, open_cloud, read_cloud, read_table, table, write_cloud, write_labelled

CLEAN = "x,y,z,intensity,class\n770500.12,6277500.01,20.5,10,2\n770501.25,6277501.02,-1.5,11,6\n7,8,9,12,65\n"
XYZ = [[770500.12, 6277500.01, 20.5], [770501.25, 6277501.02, -1.5], [7, 8, 9]]
NAMES, BODY = CLEAN.split("\n", 1)
SPACED = CLEAN.replace(",", " ")
VARIANTS = {
    "clean": CLEAN,
    "spaces": SPACED,
    "aligned": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and spaces": CLEAN.replace(",", "\t", 6).replace(",", " "),
    "comma and space": CLEAN.replace(",", ", "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": SPACED.replace(".", ","),
    "quoted decimal commas": ('"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1]).replace(".", ","),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,,\n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "no last newline": CLEAN.strip(),
    "title": "Survey of 3 May 2021, north side\n\n" + CLEAN,
    "title of numbers": "Site 4 12 2021\n" + SPACED,
    "count": "3\n" + SPACED,
    "cloudcompare": "//X Y Z Intensity scalar_Classification\n3\n" + BODY.replace(",", " "),
    "comments": "# made by a scanner\n# " + SPACED.replace("65\n", "65\n# the end\n"),
    "quoted names": '"X","Y","Z","INTENSITY","Label"\n' + BODY,
    "survey names": "Easting (m),Northing (m),Elevation (m),Intensity,Classification\n" + BODY,
    "joined files": CLEAN.replace("\n7,", f"\n{NAMES}\n7,"),
    "signs and exponents": CLEAN.replace("\n7,8", "\n+7,0.8E1"),
}


def save(tmp_path, text, name="a.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_as_people_save_it_reads_as_the_clean_file_and_takes_labels(tmp_path, variant):
    path = save(tmp_path, VARIANTS[variant])
    write_labelled(open_cloud(path), tmp_path / "b.txt", np.array([1, 300, 3]), extra={"p": np.float32([0.5, 1, 0])})
    for cloud, labels in [(read_cloud(path), [2, 6, 65]), (read_cloud(tmp_path / "b.txt"), [1, 300, 3])]:
        assert cloud.xyz.tolist() == XYZ
        assert cloud.labels.tolist() == labels
        assert cloud.fields["intensity"].tolist() == [10, 11, 12]
    assert cloud.fields["p"].tolist() == [0.5, 1, 0]


def test_text_from_text_keeps_every_cell_as_it_was_spelled(tmp_path):
    rows = ["Point;X;Y;Z;Time;Note", 'P1;1,50;2,00;3;1700000000123456789;"oak; café"', "007;4;5;6;;"]
    reader = open_cloud(save(tmp_path, "\n".join(["North side", *rows]), "a.csv"))
    write_labelled(reader, tmp_path / "b.csv", np.array([5, 2]))
    expected = ["North side", rows[0] + ";classification", rows[1] + ";5", rows[2] + ";2"]
    assert (tmp_path / "b.csv").read_text().splitlines() == expected
    with pytest.raises(TfSegError, match="column of text, point, would be lost"):
        write_labelled(reader, tmp_path / "b.ply", np.array([5, 2]))


@pytest.mark.parametrize(
    ("rows", "has_colors", "fields"),
    [
        ("1 2 3 72 80 91\n5 2 3 50 53 255", True, ()),
        ("1 2 3 0.2 0.1 0.3\n5 2 3 1 1 1", True, ()),
        ("1 2 3 0 0 1\n5 2 3 0.6 -0.8 0", False, ("nx", "ny", "nz")),
        ("1 2 3 -1035 97 59 38\n5 2 3 20 97 59 200", True, ("intensity",)),
        ("1 2 3 0.25\n5 2 3 1", False, ("intensity",)),
        ("1 2 3 72 80 91 0 0 1", True, ("nx", "ny", "nz")),
    ],
)
def test_headerless_columns_with_one_reading_are_recognised(tmp_path, rows, has_colors, fields):
    reader = open_cloud(save(tmp_path, rows))
    assert (reader.has_colors, reader.fields, reader.label_field) == (has_colors, fields, None)


@pytest.mark.parametrize(
    "rows",
    [
        "1 2 3 2\n5 2 3 6",
        "1 2 3 72 80 91 2\n5 2 3 50 53 62 6",
        "1 2 3 900 1 2\n5 2 3 200 2 6",
        "1 10.5 20.5 3.5\n2 11.5 21.5 3.6\n3 12.5 20.5 3.7",
        "P1 10.5 20.5 3.5\nP2 11.5 21.5 3.6",
    ],
)
def test_ambiguous_columns_ask_for_names(tmp_path, rows):
    with pytest.raises(TfSegError, match="--columns"):
        open_cloud(save(tmp_path, rows))


def test_given_columns_name_the_table(tmp_path):
    path = save(tmp_path, "P1 20 10 3 6\nP2 21 11 4 2\n")
    cloud = read_cloud(path, columns=("_", "Y", "x", "z", "label"))
    assert (cloud.xyz.tolist(), cloud.labels.tolist()) == ([[10, 20, 3], [11, 21, 4]], [6, 2])
    with pytest.raises(TfSegError, match="5 columns, but --columns names 3"):
        read_cloud(path, columns=("x", "y", "z"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,2", "line 5, has 2 values where 5"),
        (CLEAN.replace("-1.5", "abc"), "line 3, has a value that is not"),
        (CLEAN.replace("770500.12", '"770,500.12"'), "line 2, has a value that is not"),
        (CLEAN.replace("20.5,10,2", "20.5"), "line 2, has 3 values"),
        (CLEAN.replace(",65", ",6.5"), "6.5, which is not a class code"),
        ("1.5 2.5\n1 2 3\n4 5 6\n", "line 1, has 2 values"),
        ("1 2 3\n4  6\n7 8 9\n", "line 2, has 2 values"),
        ("4\n1.000 2.000 3.000\n4.000 5.000 6.000\n", "promise 4 points, and it holds 2"),
        ("4000000000\n1 2 3\n", "4,000,000,000 points"),
        ("1 2 3\n4 5 6\n" + "\0" * 100, "line 3 holds binary data"),
        ("lon,lat,height\n4.35,52.01,3\n", "degrees"),
        ("a,b,c\n1,2,3\n", r"no numeric x, y and z.*\(a, b, c\)"),
        ("Dear reader,\nthese are notes.\n", "does not begin with rows"),
    ],
)
def test_faulty_text_is_refused_by_file_and_line(tmp_path, text, message):
    with pytest.raises(TfSegError, match=rf"a\.txt.*{message}"):
        read_cloud(save(tmp_path, text))


def test_utf16_is_refused_with_the_way_out(tmp_path):
    (tmp_path / "a.txt").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(TfSegError, match="Save it as UTF-8"):
        open_cloud(tmp_path / "a.txt")


def test_rows_with_no_coordinates_keep_their_place(tmp_path):
    cloud = read_cloud(save(tmp_path, "x,y,z,label\nNA,NA,NA,NA\n\n,,,4\n1,2,3,5\nnan,inf,NA,6\n4,5,6,\n"))
    assert np.isfinite(cloud.xyz).all(axis=1).tolist() == [False, False, True, False, True]
    assert cloud.labels.tolist() == [0, 4, 5, 6, 0]


@pytest.mark.parametrize("error", ["#N/A", "#VALUE!", "#DIV/0!"])
def test_a_spreadsheet_error_is_a_missing_value_and_not_a_comment(tmp_path, error):
    cloud = read_cloud(save(tmp_path, f"x,y,z\n{error},2,3\n# a comment\n4,5,6\n{error},8,9\n"))
    assert np.array_equal(cloud.xyz, [[np.nan, 2, 3], [4, 5, 6], [np.nan, 8, 9]], equal_nan=True)


def test_names_can_state_the_unit(tmp_path):
    assert read_cloud(save(tmp_path, "X [ft],Y [ft],Z [m]\n1,2,3\n")).units == (0.3048, 0.3048, 1)


def test_a_pts_file_of_several_scans_is_one_cloud(tmp_path):
    cloud = read_cloud(save(tmp_path, "2\n1 2 3 9\n4 5 6 9\n1\n7 8 9 9\n", "a.pts"))
    assert cloud.xyz.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]


@pytest.mark.parametrize("text", ["", "\n", "x,y,z\n", "0\n"])
def test_an_empty_file_is_an_empty_cloud(tmp_path, text):
    assert read_cloud(save(tmp_path, text)).xyz.shape == (0, 3)


def test_a_name_like_a_formula_stays_text(tmp_path):
    write_labelled(open_cloud(save(tmp_path, CLEAN)), tmp_path / "b.csv", np.ones(3, int), extra={"=cmd,é": np.ones(3)})
    assert pd.read_csv(tmp_path / "b.csv").columns[-1] == "'=cmd,é"


@given(arrays(np.float64, st.tuples(st.integers(1, 8), st.just(3))))
def test_any_float64_survives_text(tmp_path_factory, xyz):
    path = tmp_path_factory.getbasetemp() / "floats.xyz"
    write_cloud(Cloud(xyz), path)
    assert np.array_equal(np.loadtxt(path, skiprows=1, ndmin=2), xyz, equal_nan=True)
    assert np.array_equal(read_cloud(path).xyz, xyz, equal_nan=True)


@pytest.mark.parametrize("name", ["chair_1.txt", "clutter_1.txt", "table_1.txt"])
def test_s3dis_objects_read_as_numpy_reads_them(shared, name):
    path = shared / "data/s3dis-raw-objects" / name
    assert np.array_equal(np.concatenate(list(read_table(path, 6))), np.loadtxt(path))
    assert np.array_equal(read_cloud(path).colors, np.loadtxt(path)[:, 3:])


@pytest.mark.parametrize(
    "line", ["1.5 2 103.00000 185\x00187 9", "1.5 2 103.0\x100000 185 187 9", "1.\x165 2 103 185 187 9"]
)
@pytest.mark.parametrize("number", [1, 77])
def test_stray_control_bytes_are_mended_with_a_warning(tmp_path, caplog, monkeypatch, line, number):
    monkeypatch.setattr(table, "BLOCK_BYTES", 200)
    lines = ["1.5 2 103 185 187 9"] * 100
    lines[number - 1] = line
    path = save(tmp_path, "\n".join(lines) + "\n\n", "ceiling_1.txt")
    blocks = list(read_table(path))
    assert len(blocks) > 5
    assert np.concatenate(blocks).tolist() == [[1.5, 2, 103, 185, 187, 9]] * 100
    assert len(caplog.records) == 1
    assert f"ceiling_1.txt, line {number}," in caplog.text


def test_a_stray_byte_in_the_first_row_of_a_cloud_loses_no_point(tmp_path):
    assert read_cloud(save(tmp_path, "1\x002 3\n4 5 6\n")).xyz.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_list_of_labels_reads_in_the_type_asked_for(tmp_path):
    (block,) = read_table(save(tmp_path, "1\r\n0\r\n8\r\n", "a.labels"), 1, np.uint8)
    assert (block.dtype, block.tolist()) == (np.uint8, [[1], [0], [8]])
    with pytest.raises(TfSegError, match="line 2"):
        list(read_table(save(tmp_path, "1\n300\n"), 1, np.uint8))
    with pytest.raises(TfSegError, match="line 1, has 3 values where 6"):
        list(read_table(save(tmp_path, "1 2 3\n"), 6))
    assert list(read_table(save(tmp_path, ""), 6)) == []
