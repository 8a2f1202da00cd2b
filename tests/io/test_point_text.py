"""Point clouds in delimited text, as people save them."""

import random
import re

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._io.points import read_chunks, table

POINTS = [[289814.15, 4320978.61, 170.76], [-0.5, 12.25, 3.0], [1000.125, -2.0, 0.004]]
ROWS = "289814.15,4320978.61,170.76\n-0.5,12.25,3\n1000.125,-2,0.004\n"
SPACED = ROWS.replace(",", " ")
EUROPEAN = ROWS.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "cloud.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return sa.read_points(tmp_path / "cloud.txt", **options)

    return read


SAME = {
    "commas": ROWS,
    "commas and spaces": ROWS.replace(",", ", "),
    "tabs": ROWS.replace(",", "\t"),
    "two tabs": ROWS.replace(",", "\t\t"),
    "tabs and spaces": SPACED.replace(" ", " \t", 3),
    "aligned": "  X   Y   Z\n" + SPACED.replace(" ", "   "),
    "decimal commas": "x;y;z\n" + EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "decimal commas, commas and spaces": EUROPEAN.replace(";", ", "),
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "thousands": '"289,814.15","4,320,978.61",170.76\n-0.5,12.25,3\n"1,000.125",-2,0.004',
    "european thousands": "289.814,15;4 320 978,61;170,76\n\u22120,5;12,25;3\n1.000,125;-2;4E-3\n",
    "bom and crlf": "\ufeffx,y,z\r\n" + ROWS.replace("\n", "\r\n"),
    "carriage returns": ROWS.replace("\n", "\r"),
    "utf-16": ("x,y,z\n" + ROWS).encode("utf-16"),
    "utf-16 with no mark": ("x,y,z\n" + ROWS).encode("utf-16-be"),
    "ParaView's names": '"Points:0","Points:1","Points:2"\n' + ROWS,
    "windows title": ("Relevé n° 3\nx;y;z\n" + EUROPEAN).encode("cp1252"),
    "empty rows": "\n,,\nx,y,z\n\n" + ROWS.replace("\n", "\n,,\n \n"),
    "trailing delimiters": "x,y,z\n" + ROWS.replace("\n", ",\n"),
    "empty first column": re.sub(r"(?m)^(?=.)", ";", "x;y;z\n" + EUROPEAN),
    "titles": "North field survey\n2024-05-17\nScan 3 of 12 in 2024\n" + SPACED,
    "three words": "North field survey\n" + SPACED,
    "title of a spreadsheet": "North field,,\nsep=,\nX,Y,Z\n" + ROWS,
    "comments": "# x, y and z are in metres\n" + ROWS.replace("\n", "\n// 1,2,3\n"),
    "count": "3\n" + SPACED,
    "two scans": "1\n" + SPACED.replace("\n", "\n2\n", 1),
    "count and header": "3\nx y z\n" + SPACED,
    "joined files": "x,y,z\n" + ROWS.replace("\n", "\nx,y,z\n", 1),
    "units": "X (m) Y (m) Z [m]\n" + SPACED,
    "row of units": "x,y,z\nm,m,m\n" + ROWS,
    "underlined header": "x y z\n--- --- ---\n" + SPACED,
    "other order": "# z y x\n" + "".join(f"{z},{y},{x}\n" for x, y, z in POINTS),
    "surveyors' names": "Northing,Easting,Elevation\n" + "".join(f"{y},{x},{z}\n" for x, y, z in POINTS),
}


@pytest.mark.parametrize("case", SAME)
def test_a_file_gives_the_points_of_its_clean_form(read, case):
    points, attributes = read(SAME[case])
    assert (points.dtype, points.tolist(), attributes) == (np.float64, POINTS, {})


REFUSED = {
    "x,y,z\n1,2,3\n\n4,5\n": "line 4: expected 3 values, but '4,5' has 2",
    "1 2 3\n4 5 6\n7 8 9 10\n": "line 3: expected 3 values",
    "1.0 2.x 3.0\n4 5 6\n": "line 1: y is '2.x'",
    "1 2\n4 5 6\n": "line 1: expected 3 values",
    "1 2\n4 5\n": "line 1: expected 3 values",
    "x,y,z\n1,,3\n": "line 2: y is empty",
    "x,y,z\n1,2,3\n#N/A,2,3\n": "line 3: x is '#N/A'",
    "x,y,z\n1,2,3\n1_0,2,3\n": "line 3: x is '1_0'",
    "x,y,z\n1,2,3\nTotal: 1\n": "line 3: expected 3 values",
    'x,y,z,n\n1,2,3,"a\n4,5,6,b"\n': "line 2: a quote is not closed",
    "x;y;z\n1,5;2,5;3,5\n1.234;2;3\n": "line 3: x is '1.234', but the decimal mark elsewhere is ','",
    "x;y;z\n987;2;3\n1,234;2;3\n": "line 3: the comma in '1,234' may mark decimals or thousands",
    "1,5,2,5,3,5\n": "line 1: the commas may mark decimals",
    "x,y,z\n1,5,2,5,3,5\n": "line 1: it names 3 columns, but the rows have 6",
    "1 .5 .5 .5\n2 .5 .5 .5\n3 .5 .5 .5\n": "line 1: the first column may be x or the points' numbers",
    "a,1,2,3\nb,4,5,6\n": "line 1: the rows start with text",
    "y,x,w\n1,2,3\n": "line 1: the header, 'y,x,w', does not name x, y and z",
    "# the columns are y, x and z\n1 2 3\n": "line 1: the header, ",
    "Z\nX Y\n1 2 3\n": "line 2: the header, ",
    "id u v w\n7 1 2 3\n": "line 1: the header, ",
    "x,y,z,X\n1,2,3,4\n": "line 1: both 'x' and 'X' may be x",
    "x,y,z,a,A\n1,2,3,4,5\n": "line 1: two columns are named 'a'",
    "1,2,3\nx,y,z\n4,5,6\n": "line 2: x is 'x'",
    "3\n1 2 3\n4 5 6\n": "line 1: it announces 3 points, but 2 follow",
    "1,.5,.5,.5\n9,.5,.5,.5\n": "line 1: the first column may be x or the points' numbers",
    "0 0 1.5 2.5 3.5\n0 1 1.5 2.5 3.5\n": "line 1: the first column may be x",
    "".join(f"{n} {7 * n} {n % 3} 5\n" for n in range(1, 13)): "line 1: the first column may be x",
    "991587364520 0 0 0 1.5 2.5 3.5\n": "line 1: the first column looks like times",
    "1700000000.25 1.5 2.5 3.5\n": "line 1: the first column looks like times",
    "# time, ring, u, v, w\n5.5, 1, 1.5, 2.5, 3.5\n": "line 1: the header, ",
    "range;a;b;c\nScan one\n5.5 1.5 2.5 3.5\n": "line 1: the header, ",
    "# 1: time\n# 2: x\n# 3: y\n# 4: z\n5.5 1.5 2.5 3.5\n": "line 4: the header, ",
    "X1,Y1,Z1,X2,Y2,Z2\n1,2,3,4,5,6.5\n": "line 1: both 'X1' and 'X2' may be x",
    "ncols 3\nnrows 1\ncellsize 1\n5 6 7\n": "line 1: the header, ",
    "1 2 3\n4 5 6\n\0\0\0": "line 3: it holds a zero byte",
    "Dear reader,\nthese are no points.\n": "line 1: expected 3 values",
}


@pytest.mark.parametrize("text", REFUSED)
def test_a_damaged_or_ambiguous_file_names_the_line_and_the_cause(read, text):
    with pytest.raises(ValueError, match=r"cloud\.txt: " + re.escape(REFUSED[text])):
        read(text)


def test_other_columns_are_attributes(read):
    points, attributes = read(
        "Code,Z,X,Y,Intensity,Time\n"
        '"tree, tall",3,1,2,,1700000000000000001\n'
        "roof,6,4,5,7.5,1700000000000000003\n"
    )
    assert points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert list(attributes) == ["code", "intensity", "time"]
    assert attributes["code"].tolist() == ["tree, tall", "roof"]
    np.testing.assert_array_equal(attributes["intensity"], [np.nan, 7.5])
    assert attributes["time"].tolist() == [1700000000000000001, 1700000000000000003]


def test_a_last_number_may_have_fewer_decimals(read):
    assert read("1 2 3.50\n1 2 3.25\n1 2 3.75\n1 2 3.2")[0][:, 2].tolist() == [3.5, 3.25, 3.75, 3.2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["€", "Bâtiment", "±0.5 µm ©"])
def test_the_usual_encodings_are_recognised(read, encoding, word):
    text = f"Relevé n° 3\r\nx;y;z;Höhe\r\n803.712;-297.439;104.6960;{word}\r\n"
    assert read(text.encode(encoding))[1]["höhe"].tolist() == [word]


def test_another_encoding_is_named(read, monkeypatch):
    data = "x,y,z,вид\n1,2,3,дом\n".encode("cp1251")
    assert read(data, encoding="cp1251")[1]["вид"].tolist() == ["дом"]
    with pytest.raises(ValueError, match=r"cloud\.txt: .*name its `encoding`"):
        read(data, encoding="utf-8")
    with pytest.raises(ValueError, match="encoding must be a name"):
        read(data, encoding="russian")
    monkeypatch.setattr("sparsearr._io.points.text._ENCODING_BYTES", 31)
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        assert read(("x,y,z,a\n" + "1,2,3,é\n" * 9).encode(encoding))[1]["a"].tolist() == ["é"] * 9


@pytest.mark.parametrize("title", ["# scan of the lab", "North field survey today", "# 1,2,3,4"])
def test_a_sentence_is_no_header_though_it_has_a_word_for_each_column(read, title):
    assert read(f"{title}\n1.5 2.5 3.5 4.5\n")[0].tolist() == [[1.5, 2.5, 3.5]]


def test_whole_coordinates_stay_coordinates(read):
    assert read("1 2 3 0.5 0.5 0.5\n2 2 3 0.5 0.5 0.5\n")[0].tolist() == [[1, 2, 3], [2, 2, 3]]
    assert len(read("".join(f"{n} 0 {n % 3} 5\n" for n in range(20)))[0]) == 20


def test_columns_names_a_headerless_file(read):
    assert read("1 2 3 4\n")[1]["column_3"].tolist() == [4]
    points, attributes = read("a,1,2,3,4\nb,5,6,7,8\n", columns=["_", "Y", "X", "Z", "Label"])
    assert points.tolist() == [[2, 1, 3], [6, 5, 7]]
    assert {name: values.tolist() for name, values in attributes.items()} == {"label": [4, 8]}
    assert read("u,v,w\n1,2,3\n", columns="z,y,x")[0].tolist() == [[3, 2, 1]]
    with pytest.raises(ValueError, match="has 4 columns, but `columns` names 3"):
        read("1 2 3 4\n", columns="x,y,z")
    with pytest.raises(ValueError, match="contradicts `columns`"):
        read("y x z\n1 2 3\n", columns="x,y,z")


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing\n", "0\n", "x,y,z\n", "X Y Z"])
def test_a_file_may_have_no_points(read, text):
    points, attributes = read(text)
    assert (points.shape, points.dtype, attributes) == ((0, 3), np.float64, {})


def test_text_is_streamed_and_its_lines_are_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_CHARACTERS", 64)
    (tmp_path / "cloud.csv").write_text("# a note\n" * 20 + "1;2;3\n" * 50 + "1,5;2;3\n" * 50 + "1;2;oops\n")
    seen = []
    with pytest.raises(ValueError, match="line 121: z is 'oops'"):
        for points, _ in read_chunks(tmp_path / "cloud.csv", 4):
            seen += points[:, 0].tolist()
    assert len(seen) > 80
    assert seen == [1] * 50 + [1.5] * (len(seen) - 50)


def test_clean_text_is_parsed_by_numpy_alone(read, monkeypatch):
    monkeypatch.delattr(table.Table, "_by_line")
    for text in (ROWS, SPACED, EUROPEAN, SAME["bom and crlf"], SAME["trailing delimiters"], SAME["titles"]):
        assert read(text)[0].tolist() == POINTS


def random_file(rng):
    """The lines above the rows, the rows' fields, the delimiter, and the columns that they hold."""
    delimiter = rng.choice([",", ", ", ";", "; ", "\t", " ", "   "])
    mark = "." if "," in delimiter else rng.choice(".,")
    names = ["x", "y", "z", "column_3", "column_4"][: rng.randint(3, 5)]
    count, decimals, scale = rng.randint(4, 12), rng.randint(1, 5), rng.choice([1, 100, 1e4, 5e6])
    columns = {name: [round(rng.uniform(-scale, scale), decimals) for _ in range(count)] for name in names}
    above = rng.sample(
        ["Survey of the north field", "# made on 17 May 2024", "", str(count)], rng.randint(0, 3)
    )
    if rng.random() < 0.6:
        rng.shuffle(names)
        spell = rng.choice([str.upper, str.lower, '"{}"'.format])
        above.append(rng.choice(["", "", "# ", "//"]) + delimiter.join(map(spell, names)))
    form = rng.choice([f"{{:.{decimals}f}}", "{}", f"{{:+.{decimals}f}}", "{:.15e}", '"{}"'])
    rows = [[form.format(columns[name][row]).replace(".", mark) for name in names] for row in range(count)]
    return above, rows, delimiter, columns


def test_random_files_give_their_points_and_damage_is_found(read):
    rng = random.Random(0)
    for _ in range(250):
        above, rows, delimiter, columns = random_file(rng)
        ending, encoding = rng.choice(["\n", "\r\n", "\n\n"]), rng.choice(["utf-8", "utf-8-sig", "utf-16"])
        text = ending.join([*above, *map(delimiter.join, rows)]) + rng.choice(["", ending])
        points, attributes = read(text.encode(encoding))
        found = dict(zip("xyz", points.T, strict=True)) | attributes
        assert {name: values.tolist() for name, values in found.items()} == columns, text

        row = rng.randrange(len(rows))
        column, fields = rng.randrange(len(rows[row])), rows[row]
        fields[column : column + 1] = rng.choice(
            [[], [fields[column]] * 2, ["1.2.3"], ["12x"], ["--1"], ["error"]]
        )
        text = "\n".join([*above, *map(delimiter.join, rows)])
        with pytest.raises(ValueError, match=rf"cloud\.txt: line {len(above) + row + 1}: "):
            pytest.fail(f"{text}\nwas read as {read(text)}")


def test_random_edits_give_a_cloud_or_a_clear_error(read):
    rng = random.Random(1)
    for _ in range(400):
        above, rows, delimiter, columns = random_file(rng)
        text = "\n".join([*above, *map(delimiter.join, rows)])
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice([*',;\t "#.-e\n\0é', ""]) + text[at + rng.randint(0, 1) :]
        try:
            points, _ = read(text)
        except ValueError as error:
            assert re.search(r"cloud\.txt: line \d+: ", str(error)), text
        else:  # the edit may have made another number, or a comment, of one row
            expected = set(zip(*(columns[axis] for axis in "xyz"), strict=True))
            assert len(points) >= len(rows) - 1, text
            assert len(expected - set(map(tuple, points.tolist()))) <= 1, text
