import numpy as np
import pytest

from point_writers import POINTS, STORED, text

CSV, XYZ = text(POINTS, ",").decode(), text(POINTS).decode()
HEADED = "x,y,z,i\n" + CSV
SEMICOLONS = HEADED.replace(",", ";").replace(".", ",")


def each_line(pattern, table=CSV):
    return "".join(pattern.format(line, at) + "\n" for at, line in enumerate(table.splitlines()))


SAME = {
    "spaces": XYZ,
    "aligned": each_line("  {}\t ", XYZ.replace(" ", " \t  ")),
    "commas and spaces": CSV.replace(",", " , "),
    "tabs": HEADED.replace(",", "\t"),
    "pipes": HEADED.replace(",", "|"),
    "no last line end": CSV.rstrip(),
    "CR": HEADED.replace("\n", "\r"),
    "BOM and CRLF": HEADED.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": HEADED.encode("utf-16"),
    "Latin-1 title": ("Relevé du 3 mai\n\n" + HEADED).encode("latin-1"),
    "decimal commas": SEMICOLONS,
    "decimal commas and spaces": XYZ.replace(".", ","),
    "quoted decimal commas": each_line('"{}"', SEMICOLONS.replace(";", '","')),
    "labels of digits and underscores": each_line("2024_{1} {0}", XYZ),
    "minus signs": CSV.replace("-", "\u2212"),
    "another order": "Intensity,X,Y,Z\n" + text(STORED, ",").decode(),
    "CloudCompare": "//Intensity,X,Y,Z\n3\n" + text(STORED).decode(),
    "NumPy's header": "# Columns: i x y z\n" + text(STORED, ",").decode(),
    "units": "i x (m) y [m] z_m\n" + text(STORED).decode(),
    "a row of units": "x,y,z,i\nm,m,m,dB\n" + CSV,
    "a survey": "Signal level\tEasting\tNorthing\tElevation\n" + text(STORED, "\t").decode(),
    "ParaView": '"i","Points:0","Points:1","Points:2"\n' + text(STORED, ",").decode(),
    "VeloView": "i,Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2\n" + text(STORED, ",").decode(),
    "Ouster": "# SIGNAL (photons), X1 (m), Y1 (m), Z1 (m)\n" + text(STORED, ",").decode(),
    "prefixes": "# time px py pz\n" + text(STORED).decode(),
    "R": '"x" "y" "z" "i"\n' + each_line('"{1}" {0}', XYZ),
    "a title with a word per column": "# Exported by some program\n" + XYZ,
    "pandas' index": ",x,y,z,i\n" + each_line("{1},{0}"),
    "labels": "name,x,y,z,i,when\n" + each_line('"tree, no. {1}",{0},2024-01-0{1} 12:00'),
    "empty columns and rows": each_line(",{},,\n,,,,,,", HEADED),
    "comments": "# x y z in metres, and more\n% 1 2 3\n" + each_line("{} # fine\n// 4 5 6", XYZ),
    "several scans": "1\n" + XYZ.replace("\n", "\n2\n", 1),
    "joined files": HEADED.replace("0.25\n", "0.25\n\ufeffx,y,z,i\n") + "\x1a",
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it(read, form):
    np.testing.assert_array_equal(read("a.txt", SAME[form]), POINTS, strict=True)


@pytest.mark.parametrize("suffix", ["xyz", "XYZN", "xyzrgb", "csv", "tsv", "pts", "asc"])
def test_each_suffix(read, suffix):
    np.testing.assert_array_equal(read(f"a.{suffix}", XYZ), POINTS)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('"5,400,000.25",2,3\n', [[5400000.25, 2, 3]]),
        ("5.400.000,25;1,234;3\xa0000\n", [[5400000.25, 1.234, 3000]]),
        ("x,y,z,i\n1,2,3,\nNA,,nan,inf\n", [[1, 2, 3, np.nan], [np.nan] * 3 + [np.inf]]),
        ("1,2,3,\n4,5,6,7\n", [[1, 2, 3, np.nan], [4, 5, 6, 7]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("Scan of site\n1 2 3\n", [[1, 2, 3]]),
        ("lat_deg,lon_deg,alt_m\n1,2,3\n", [[2, 1, 3]]),
        ("N,E,H\n1,2,3\n", [[2, 1, 3]]),
        ("# Scanner frame x y z\n1 2 3\n", [[1, 2, 3]]),
        ("1 2 3 0.5\n2 2 3 0.5\n3 2 3 0.5\n", [[x, 2, 3, 0.5] for x in (1, 2, 3)]),
        ("lat,lon,x,y,z\n1,2,3,4,5\n", [[3, 4, 5, 1, 2]]),
        ("# a\n" * 5000 + "1 2 3\n" * 5000, [[1, 2, 3]] * 5000),
        ("x,y,z\n", np.zeros((0, 3))),
    ],
    ids=lambda value: repr(value[:20]) if isinstance(value, str) else "",
)
def test_values(read, table, expected):
    np.testing.assert_array_equal(read("a.csv", table), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "no line of numbers"),
        ("1 2\n3 4\n", "at least 3 columns"),
        ("1 2\n" + XYZ, "line 2.* has 4 columns"),
        (XYZ + "1 2\n" + XYZ, "csv: line 4.* has 2 columns"),
        (XYZ + "1 2", "truncated: line 4"),
        (CSV + "1,2,3,", "truncated: it ends in"),
        (XYZ + "0", "truncated: line 4"),
        ("4\n" + XYZ, "truncated: line 1 counts the points, and 1 fewer"),
        ("2\n" + XYZ, "line 1 counts the points, and 1 more"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1.* names 3 columns, and the first point has 6"),
        ("a,b,c,d\n" + CSV, "line 1.* does not name the columns x, y and z"),
        ("x,y,time\n1,2,3\n", "line 1.* does not name"),
        ("time,range,intensity\n1,2,3\n", "line 1.* does not name.* remove the line"),
        ("n,x,z\n1,2,3\n", "does not name"),
        ("# time range intensity\n1 2 3\n", "does not name"),
        ("# i, x_cam, y_cam, z_cam\n# Made on Monday\n" + XYZ, "line 1.* does not name"),
        ("# GPS Time X Y Z\n" + XYZ, "names 5 columns.* one name, without spaces"),
        ("// Point ID X Y Z Return Number\n1 2 3 4 5\n", "names 7 columns"),
        ("x y z\n" + XYZ, "names 3 columns, and the first point has 4"),
        (each_line("100{1},{0},GND"), "number the points: add a header"),
        ("7 1.5 2.5 3\n9 4.5 5 6\n2 7.5 8.5 9\n", "number the points"),
        ("1.5D+00 2 3 4\n", "line 1 has '1.5D"),
        ("11°30' 2 3 4\n", "line 1 has .11°"),
        ("x,y,z,x\n" + CSV, "once each"),
        ("1,234\t12,345\t7\n", "line 1 has '1,234'.* decimals or thousands"),
        (SEMICOLONS.replace("0,5", "0.5"), "line 3 has '0.5'.* one decimal mark"),
        ("x,y,z\n1,?,?\n4,5,6\n", "line 2.* starts like a point"),
        ("1.5m 2 3 4\n", "line 1 has '1.5m'"),
        (CSV.replace("1.5", "#DIV/0!"), "line 1 has '#DIV/0!'"),
        (CSV.replace("0.5", "\x1b[2J"), r"line 2 has '\\x1b\[2J'"),
        ("x,y,z,name\n" + '1,2,3,"a\n4,5,6,b\n', "quote is not closed"),
        ("0,1,2,3\n" + CSV, "line 1 may be a point, or number the columns"),
        (each_line("{1},{0}", 2 * CSV), "may be x, or number the points"),
        (text(np.ones((3, 100))), "transpose"),
        ("ncols 3\nnrows 1\n1 2 3\n", "raster"),
        (XYZ + "\0", "not text"),
        ("1 " * 2**17, "line 1 must have fewer"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_malformed_table_is_refused_with_the_line_and_the_cause(read, table, message):
    with pytest.raises(ValueError, match=message):
        read("a.csv", table)
