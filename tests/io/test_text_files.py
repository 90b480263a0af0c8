import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tf_seg.errors import TfSegError
from tf_seg.io import Cloud, ReadOptions, open_cloud, read_cloud, read_table, write_cloud, write_labelled
from tf_seg.io.formats.text import rows as text_rows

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
    "padded title": "Site 4,,,,\n,,,,\n" + CLEAN,
    "metadata": "Exported,2021-05-03\nOrigin,1,2,3\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "row of units": f"{NAMES}\nm,m,m,,\n{BODY}",
    "row of dashes": f"{NAMES}\n---,---,---,-,-\n{BODY}",
    "row of types": f"{NAMES}\nfloat,float,float,int,int\n{BODY}",
    "comments with numbers": SPACED.replace("\n7", "\n#scan 2 100 200 300\n# 1 2 3 4\n7"),
    "long footer": CLEAN + "# made by a scanner\n" * 150,
    "bars": CLEAN.replace(",", " | "),
    "a point commented out": CLEAN.replace("\n7,", "\n#1.5,2,3,4,5\n// 1,2,3,4,5\n7,"),
    "end-of-file mark": CLEAN + "\x1a",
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
        "1 10.5 20.5 3.5\n2 11.5 21.5 3.6\n3 12.5 20.5 3.7\n9 12.5 20.5 3.7",
        "#1 10.5 20.5 3.5\n#2 11.5 21.5 3.6",
        "P1 10.5 20.5 3.5\nP2 11.5 21.5 3.6",
    ],
)
def test_ambiguous_columns_ask_for_names(tmp_path, rows):
    with pytest.raises(TfSegError, match="`columns"):
        open_cloud(save(tmp_path, rows))


def test_given_columns_name_the_table(tmp_path):
    path = save(tmp_path, "P1 20 10 3 6\nP2 21 11 4 2\n")
    cloud = read_cloud(path, columns=("_", "Y", "x", "z", "label"))
    assert (cloud.xyz.tolist(), cloud.labels.tolist()) == ([[10, 20, 3], [11, 21, 4]], [6, 2])
    with pytest.raises(TfSegError, match="5 columns, but `columns` names 3"):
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
        ("1 2 3\n4 5 6\n" + "\0" * 100, "line 3, has 1 value"),
        ("2\n1 2 3\n4 5 6\n7 8 9\n", "promise 2 points, and it holds 3"),
        ("1\n1 2 3\n1\n4 5 6\n7 8 9\n", "promise 2 points, and it holds 3"),
        ("x y z note\n1 2 3 old oak\n4 5 6 elm\n7 8 9 ash\n", "line 2, has 5 values"),
        ("x,y,z\n1m,2m,3m\n4,5,6\n", "line 2, has a value that is not"),
        ("x,y,z\n1,5,2,5,3,5\n", "6 columns under 3 names"),
        ("x;y;z\n1.234,5;2.345,6;3,5\n", "no thousands separators"),
        ("x,y,z\n#WERT!,2,3\n4,5,6\n", "line 2, has a value that is not"),
        ("id,x,y,z\n" + "14,1.25,2.25,3.25\n" * 5000 + "#15,1,2,3\n", "line 5002, has a value that is not"),
        ("name x y z\nP1 1 2 3\n#15 4 5 6 oak\nP2 1 2 3\n", "line 3, has 5 values"),
        ('x,y,z,note\n1,2,3,"two\nlines"\n4,5,6,"oak, ash\n7,8,9,elm\n', "line 4, has 5 values"),
        ("X,Y,Z (ft)\n1,2,3\n", "units='ft'.*units='m,ft'"),
        ("X_ft Y_m Z_m\n1 2 3\n", "units='ft'"),
        ("X (°),Y (°),Z\n4.35,52.01,3\n", "degrees"),
        ("x_deg y_deg z\n4.35 52.01 3\n", "degrees"),
        ("Long Lat Alt\n4.35 52.01 3\n", "degrees"),
        ("ncols 3\nnrows 2\nxllcorner 5\nyllcorner 4\ncellsize 1\n1.5 2.5 3.5\n1.5 2.5 3.5\n", "raster"),
        ("NCOLS   40000\r\nNROWS   1\r\n" + "1.5 " * 40_000, "raster"),
        ("xllcorner -5\nyllcorner 4\nncols 3\nnrows 1\ncellsize 1\n1.5 2.5 3.5\n", "raster"),
        ("north: 10\nsouth: 8\neast: 3\nwest: 0\nrows: 2\ncols: 3\n1 2 3\n4 5 6\n", "raster"),
        ("lon,lat,height\n4.35,52.01,3\n", "degrees"),
        ("a,b,c\n1,2,3\n", r"no numeric x, y and z.*\(a, b, c\)"),
        ("Dear reader,\nthese are notes.\n", "does not begin with rows"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_faulty_text_is_refused_by_file_and_line(tmp_path, text, message):
    with pytest.raises(TfSegError, match=rf"a\.txt.*{message}"):
        read_cloud(save(tmp_path, text))


@pytest.mark.parametrize(
    ("data", "message"), [(CLEAN.encode()[:-7], "line 4, has 3 values"), (CLEAN.encode("utf-16")[:-7], "truncated")]
)
def test_text_that_was_cut_off_is_refused_on_opening(tmp_path, data, message):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(TfSegError, match=rf"a\.txt.*{message}"):
        open_cloud(tmp_path / "a.txt")


def test_one_decimal_comma_among_whole_numbers_is_read(tmp_path):
    assert read_cloud(save(tmp_path, "4,5;5;6\n" + "1;2;3\n" * 200)).xyz.tolist() == [[4.5, 5, 6]] + [[1, 2, 3]] * 200


def test_rows_with_no_coordinates_keep_their_place(tmp_path):
    cloud = read_cloud(save(tmp_path, "x,y,z,label\nNA,NA,NA,NA\n\n,,,4\n1,2,3,5\nnan,inf,NA,6\n4,5,6,\n"))
    assert np.isfinite(cloud.xyz).all(axis=1).tolist() == [False, False, True, False, True]
    assert cloud.labels.tolist() == [-1, 4, 5, 6, -1]


@pytest.mark.parametrize(("delimiter", "blank"), [(",", ""), (";", " "), ("\t", ""), (",", '""'), (" ", "NA")])
def test_a_blank_label_is_missing_and_not_class_0(tmp_path, delimiter, blank):
    text = f"x,y,z,label\n1,2,3,{blank}\n1,2,3,0\n1,2,3,nan\n".replace(",", delimiter)
    assert read_cloud(save(tmp_path, text)).labels.tolist() == [-1, 0, -1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"])
def test_text_in_a_spreadsheets_encoding_keeps_its_letters(tmp_path, encoding):
    bom = "\ufeff" * encoding.startswith("utf-16")
    (tmp_path / "a.txt").write_bytes(f"{bom}Süd\r\nX\tY\tZ\tGröße\r\n1,5\t2\t3\tcafé\r\n".encode(encoding))
    assert read_cloud(tmp_path / "a.txt").xyz.tolist() == [[1.5, 2, 3]]
    write_labelled(open_cloud(tmp_path / "a.txt"), tmp_path / "b.txt", np.array([6]))
    expected = "Süd\nX\tY\tZ\tGröße\tclassification\n1,5\t2\t3\tcafé\t6\n"
    assert (tmp_path / "b.txt").read_bytes() == expected.encode("cp1252" if encoding == "cp1252" else "utf-8-sig")


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize(
    "odd", [{1000: '"oak'}, {7: '"', 9: '"'}, {7: '"a', 8: 'b"'}, {4999: '"'}, {0: "#15", 70: "//2", 99: '"A" 12"'}]
)
def test_no_row_vanishes_behind_a_lone_quote_or_a_hash(tmp_path, place, odd):
    rows = [["x", "y", "z"], *([f"{index}.5", "2", "3"] for index in range(5000))]
    for index, row in enumerate(rows, -1):
        row.insert(place, odd.get(index, "name"))
    path = save(tmp_path, "".join(",".join(row) + "\n" for row in rows), "a.csv")
    assert np.array_equal(read_cloud(path).xyz[:, 0], np.arange(5000) + 0.5)
    write_labelled(open_cloud(path), tmp_path / "b.csv", np.full(5000, 2))
    with (tmp_path / "b.csv").open(newline="") as file:
        assert [row[:-1] for row in csv.reader(file)] == rows


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(*[st.text('a1,;" #\n', max_size=3).map("a{}a".format)] * 2), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_words_that_the_csv_module_writes_are_kept(tmp_path_factory, words, delimiter, quoting):
    source, result = (tmp_path_factory.getbasetemp() / name for name in ("words.csv", "labelled.csv"))
    rows = [["name", "x", "y", "z", "note"], *([name, "1.5", "2", "3", note] for name, note in words)]
    with source.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    write_labelled(open_cloud(source), result, np.full(len(words), 2))
    with result.open(newline="") as file:
        assert [row[:-1] for row in csv.reader(file, delimiter=delimiter)] == rows


def test_a_point_named_with_a_hash_is_a_row_among_spaces(tmp_path):
    path = save(tmp_path, "# by hand\n#15 1 2 3\n# moved 2 of 3\nP16  4 5 6\n#17 7 8 9\n")
    assert read_cloud(path, columns=("_", "x", "y", "z")).xyz[:, 0].tolist() == [1, 4, 7]


@pytest.mark.parametrize("error", ["#N/A", "#VALUE!", "#DIV/0!"])
def test_a_spreadsheet_error_is_a_missing_value_and_not_a_comment(tmp_path, error):
    cloud = read_cloud(save(tmp_path, f"x,y,z\n{error},2,3\n# a comment\n4,5,6\n{error},8,9\n"))
    assert np.array_equal(cloud.xyz, [[np.nan, 2, 3], [4, 5, 6], [np.nan, 8, 9]], equal_nan=True)


@pytest.mark.parametrize(
    ("names", "plan", "height"),
    [
        ("X [ft],Y [ft],Z [m]", 0.3048, 1),
        ("Easting [m],Northing [m],Elevation (ft NAVD88)", 1, 0.3048),
        ("x_m,y_m,Z_ft", 1, 0.3048),
        ("X in mm,Y in mm,Z", 0.001, 0.001),
        ("X (US survey feet),Y (ftUS),Z (in)", 1200 / 3937, 0.0254),
        ("X,Y,Z (m)", 1, 1),
        ("X (UTM),Y (UTM),Z (in NAP)", 1, 1),
        ("X,Y,Z\n[ft],[ft],[ft]", 0.3048, 0.3048),
    ],
)
def test_names_can_state_the_unit_and_a_copy_still_does(tmp_path, names, plan, height):
    path = save(tmp_path, f"{names}\n1,2,3\n")
    write_labelled(open_cloud(path), tmp_path / "b.txt", np.array([2]))
    assert read_cloud(path).units == read_cloud(tmp_path / "b.txt").units == (plan, plan, height)


def test_a_unit_is_found_among_spaces_and_under_given_names(tmp_path):
    assert read_cloud(save(tmp_path, "X (ft) Y (ft) Z (ft)\n1 2 3\n")).units == (0.3048,) * 3
    assert read_cloud(save(tmp_path, "E (ft),N (ft),H (m)\n1,2,3\n"), columns="x,y,z").units == (0.3048, 0.3048, 1)


def test_a_unit_on_the_height_alone_is_settled_by_the_option(tmp_path):
    assert read_cloud(save(tmp_path, "X,Y,Z_ft\n1,2,3\n"), units="m,ft").units == (1, 1, 0.3048)


def test_a_column_that_does_not_matter_keeps_its_own_name(tmp_path):
    reader = open_cloud(save(tmp_path, "Nr;E;N;H\n7;1;2;3\n"), ReadOptions(("_", "x", "y", "z")))
    write_labelled(reader, tmp_path / "b.txt", np.array([2]))
    assert (tmp_path / "b.txt").read_text() == "Nr;x;y;z;classification\n7;1;2;3;2\n"


def test_words_do_not_become_formulas_in_a_new_csv_file(tmp_path):
    write_labelled(open_cloud(save(tmp_path, "x y z note\n-1 2 3 =cmd\n")), tmp_path / "b.csv", np.array([2]))
    assert (tmp_path / "b.csv").read_text().splitlines()[1] == "-1,2,3,'=cmd,2"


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
    monkeypatch.setattr(text_rows, "BLOCK_BYTES", 200)
    lines = ["1.5 2 103 185 187 9"] * 100
    lines[number - 1] = line
    path = save(tmp_path, "\n".join(lines) + "\n\n", "ceiling_1.txt")
    blocks = list(read_table(path, 6))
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
