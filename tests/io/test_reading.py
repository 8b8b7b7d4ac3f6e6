"""`read_table` returns the same table for every dialect of a file, or raises an error that names the cause."""

import gzip
import re
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import hbnlib as hb
from hbnlib.bundled import DATA
from hbnlib.data import limits
from hbnlib.utils.validation import DataWarning

pytestmark = pytest.mark.filterwarnings("error")


TABLE = pd.DataFrame(
    {
        "âge": [31, 45, 27, 60, 52],
        "体重": [71.5, np.nan, -58.25, 1080.5, 66.0],
        "ward": ["Nörd", "south, upper", "Nörd", None, "None"],
    }
)
CLEAN = 'âge,体重,ward\n31,71.5,Nörd\n45,,"south, upper"\n27,-58.25,Nörd\n60,1080.5,\n52,66,None\n'
GERMAN = "âge;体重;ward\n31;71,5;Nörd\n45;;south, upper\n27;-58,25;Nörd\n60;1080,5;\n52;66;None\n"
DIALECTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1080", "1.080"),
    "thousands spaces": GERMAN.replace("1080", "1\u00a0080"),
    "thousands commas": CLEAN.replace("1080.5", '"1,080.5"'),
    "tabs": GERMAN.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "empty lines around": "\n" + CLEAN.replace("\n31", "\n\n31") + ",,\n\n",
    "spaces": GERMAN.replace(";", " ; ").replace("\n", " \n"),
    "spaces around quotes": CLEAN.replace('"south, upper"', ' "south, upper" '),
    "question marks": CLEAN.replace(",,", ",?,").replace(",\n", ",?\n"),
    "n/a": CLEAN.replace(",,", ",NA,").replace(",\n", ",n/a\n"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "separators at the ends": CLEAN.replace("\n", ",\n"),
    "separators after the data only": CLEAN.replace("\n", ",\n").replace("ward,", "ward"),
}
FILES_WITH_NON_DATA_LINES = {
    "title": ("Clinic export\n\n" + CLEAN, "Line 1 is skipped: above the header"),
    "padded title": ("Clinic export,,\n,,\n" + CLEAN, "Line 1 is"),
    "title with commas": ("Clinic, ward 2, spring, final\n\n" + CLEAN, "Line 1 is"),
    "export details": ("Exported,2024-01-05\nRows,5\n# Source: lab\n" + CLEAN, "Lines 1, 2, 3 are"),
    "padded details": ("Exported,2024-01-05,\nRows,5,\n" + CLEAN, "Lines 1, 2 are"),
    "Excel's hint": ("sep=;\n" + GERMAN, "Line 1 is"),
    "dashes": (CLEAN.replace("\n31", "\n---,-----,----\n31"), "Line 2 is skipped: horizontal rule"),
    "dashes for units": (CLEAN.replace("\n31", "\n-,-,\n31"), "Line 2 is skipped: horizontal rule"),
    "one line of dashes": (CLEAN.replace("\n31", "\n----------\n31"), "Line 2 is skipped: horizontal rule"),
    "empty rows": (CLEAN.replace("\n27", "\n\n,,\n  \n27"), "Lines 4, 5, 6 are skipped: empty"),
    "row numbers": (TABLE.to_csv(), "column 1 contains row numbers"),
    "row numbers saved twice": (TABLE.reset_index(names="Unnamed: 0").to_csv(), "Unnamed column 2"),
    "R's row names": (
        re.sub(r"\n(?=\d)", lambda match: f'\n"{match.start()}";', GERMAN),
        "column 1 contains row numbers",
    ),
    "total": (CLEAN + "Total,1159.75,\n", "Line 7 is skipped: totals"),
    "total and mean": (CLEAN + "\nTotal,1159.75,\nMean,289.9,\n", "Lines 8, 9 are skipped: totals"),
    "padded footnote": (CLEAN + "\nSource: the clinic,,\n", "Line 8 is"),
    "footnote": (CLEAN + "Source: the clinic\n", "Line 7 is"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return hb.read_table(tmp_path / name, **options)

    return read


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("form", DIALECTS)
def test_read_table_parses_dialect(read, form):
    pd.testing.assert_frame_equal(read(DIALECTS[form]), TABLE)


@pytest.mark.parametrize("form", FILES_WITH_NON_DATA_LINES)
def test_read_table_reports_omitted_lines(read, form):
    content, note = FILES_WITH_NON_DATA_LINES[form]
    with pytest.warns(DataWarning, match=note):
        pd.testing.assert_frame_equal(read(content), TABLE)


@pytest.mark.parametrize("suffix", ["xls", "xlsb", "ods"])
def test_read_table_workbook_formats(suffix):
    """SheetJS 0.18.5 wrote these: a title, TABLE, and columns of booleans and dates."""
    with pytest.warns(DataWarning, match="Line 1 is skipped"):
        table = hb.read_table(Path(__file__).parents[1] / "fixtures" / f"clinic.{suffix}")
    pd.testing.assert_frame_equal(table[TABLE.columns], TABLE)
    assert table.smoker.tolist() == [True, False, False, True, False]
    assert table.seen.str[:10].tolist() == [f"2024-01-0{day}" for day in range(5, 10)]


def test_read_table_parquet_xlsx_gzip_and_utf16(read, tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    TABLE.to_excel(tmp_path / "t.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    for table in (
        hb.read_table(tmp_path / "t.parquet"),
        hb.read_table(str(tmp_path / "t.XLSX")),
        read(gzip.compress(GERMAN.encode()), "t.csv.gz"),
        read(CLEAN.encode("utf-16"), encoding="utf-16"),
    ):
        pd.testing.assert_frame_equal(table, TABLE)


@pytest.mark.parametrize(
    ("content", "cause", "options", "expected"),
    [
        ("a,b\né,1\n".encode("cp1252"), "option encoding", {"encoding": "cp1252"}, {"a": ["é"], "b": [1]}),
        ("a,b\n1,2\n".encode("utf-16-le"), "option encoding", {"encoding": "utf-16-le"}, {"a": [1], "b": [2]}),
        ("a;b\n1,234;2\n", "1,234 in column 'a' may be 1.234 or 1234", {"decimal": ","}, {"a": [1.234], "b": [2]}),
        ("a;b\n1.234;2\n", "option decimal", {"decimal": ","}, {"a": [1234], "b": [2]}),
        ("a,b\nkg,cm\n1,2\n3,4\n", "option skip to 2", {"skip": 2}, {"a": [1, 3], "b": [2, 4]}),
        ("a,b\nc,d\n1,2\n3,4\n", "both look like headers", {"header": 2}, {"c": [1, 3], "d": [2, 4]}),
        ("2.5\n3\n4\n", "line 1 looks like data", {"header": 0}, {"column 1": [2.5, 3, 4]}),
        (
            "N0,x,2.5\nN1,y,3\nN2,y,4\n",
            "line 1 looks like data",
            {"header": 0, "skip": [2, 3]},
            {"column 1": ["N0"], "column 2": ["x"], "column 3": [2.5]},
        ),
        ("a,b\n\nkg,cm\n1,2\n3,4\n", "lines 1 and 3 both", {"skip": 3}, {"a": [1, 3], "b": [2, 4]}),
        ("Made,today\nRows,2\na,b\n1,2\n3,4\n5,6\n", "lines 1 and 3", {"header": 3}, {"a": [1, 3, 5], "b": [2, 4, 6]}),
        (
            "a,b\n1,62,5\n2,55,2\n3,79,7\n",
            "line 2 has 3 cells",
            {"header": 0, "skip": [1, 3, 4]},
            {"column 1": [1], "column 2": [62], "column 3": [5]},
        ),
        ('a,b\nx,1\n",2\ny,3\n",4\n', "line 3 .* option quote", {"quote": ""}, {"a": list('x"y"'), "b": [1, 2, 3, 4]}),
        (
            "a;b\n6.713;1\n4.160;2\n2,35;3\n",
            "6.713 .* option decimal",
            {"decimal": ",", "skip": 3},
            {"a": [6713, 2.35], "b": [1, 3]},
        ),
        (
            "a;b\n1,2;2.904\n1,2;3.960\n",
            "2.904 .* option decimal",
            {"decimal": ","},
            {"a": [1.2] * 2, "b": [2904, 3960]},
        ),
        (
            'a,b\n"6,713",1\n"4,160",2\n2.35,3\n',
            "6,713 .* option",
            {"decimal": ",", "skip": 4},
            {"a": [6.713, 4.16], "b": [1, 2]},
        ),
        ("P,,Q\na,b,c\n1,2,3\n4,5,6\n", "lines 1 and 2", {"header": 2}, {"a": [1, 4], "b": [2, 5], "c": [3, 6]}),
        ("a,b\n1,2\na,b\n3,4\n", "repeat the header", {"skip": 3}, {"a": [1, 3], "b": [2, 4]}),
        ("0,1\n0,1\n1,1\n", "line 1 looks like data", {"header": 1}, {"0": [0, 1], "1": [1, 1]}),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells", {"skip": [3]}, {"a": [1, 6], "b": [2, 7]}),
        ("a,b\n1,2\n3\n6,7\n", "line 3 has 1 cell,", {"skip": [3]}, {"a": [1, 6], "b": [2, 7]}),
        ("a\n1,5\n2,5\n3,5\n", "looks like data|has 2 cells", {"separator": ";"}, {"a": [1.5, 2.5, 3.5]}),
    ],
)
def test_read_table_ambiguity_error_names_option(read, content, cause, options, expected):
    with pytest.raises(ValueError, match=cause):
        read(content)
    assert read(content, **options).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "name", "options", "cause"),
    [
        ("", "t.csv", {}, "it is empty"),
        ("\n,,\n", "t.csv", {}, "it is empty"),
        ("a,b,a\n1,2,3\n", "t.csv", {}, "more than one column is named 'a'"),
        ('a,b\n1,"open\n2,x\n', "t.csv", {}, "line 2 has an unmatched quote"),
        ('a,b\n"x\n\ny",1\nz,2\nz,3,4\nz,5\n', "t.csv", {}, "line 6 has 3 cells"),
        ("a,b,c\n1,2\n3,4\n5,6\n", "t.csv", {}, "line 2 has 2 cells"),
        (CLEAN, "t.xlsx", {}, "format"),
        (CLEAN, "t.parquet", {}, "Parquet"),
        (CLEAN, "t.json", {}, ".json files are not supported"),
        (gzip.compress(CLEAN.encode())[:-9], "t.csv.gz", {}, "ended before"),
        (CLEAN, "t.csv", {"encoding": "klingon"}, "unknown encoding 'klingon'"),
        (CLEAN, "t.csv", {"separator": "::"}, "one character"),
        (CLEAN, "t.csv", {"header": 40}, "line 40"),
    ],
)
def test_read_table_error_names_file_and_cause(read, content, name, options, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{re.escape(cause)}"):
        read(content, name, **options)


def test_read_table_rejects_missing_path_and_directory(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: No such file"):
        hb.read_table(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="directory"):
        hb.read_table(tmp_path)


def test_read_table_infers_decimal_mark_from_other_cells(read):
    assert read("a;b\n1,234;1\n0,5;2\n").a.tolist() == [1.234, 0.5]
    assert read("a;b\n1.234;1\n0,5;2\n").a.tolist() == [1234, 0.5]
    assert read("a,b\n1.234,2\n").a.tolist() == [1.234]
    with pytest.warns(DataWarning, match="inferred from other columns"):
        assert read("a;b\n1,234;0,5\n").a.tolist() == [1.234]
        assert read('a,b\n"1,234",0.5\n').a.tolist() == [1234]


def test_read_table_explicit_quote_allows_multiline_cell(read):
    assert read('a,b\n",2\ny,3\n",4\n', quote='"').a.tolist() == [",2\ny,3"]


def test_read_table_single_decimal_comma_does_not_rescale_column(read):
    with pytest.warns(DataWarning, match="but not in '2,35'"):
        assert read('a,b\n6.713,x\n"2,35",x\n4.160,x\n').a.tolist() == [6.713, 2.35, 4.16]
    with pytest.warns(DataWarning, match="'1,2' may be a list"):
        table = read("picks,density\n" + '"1,2",2.904\n1,5.354\n"2,3",3.960\n' * 2)
    assert table[:3].to_dict("list") == {"picks": ["1,2", "1", "2,3"], "density": [2.904, 5.354, 3.96]}


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        (["01", "1", "001"], "'01' has a leading zero"),
        (["250.0", "250.00", "401.9"], "'250.0', '250.00' would parse to the same number"),
        (["12345678901234567890", "12345678901234567891"], "too many digits"),
    ],
)
def test_read_table_keeps_numeric_codes_distinct(read, codes, cause):
    with pytest.warns(DataWarning, match=cause):
        assert read("code,y\n" + "".join(f"{code},x\n" for code in codes * 3)).code.tolist() == codes * 3


@pytest.mark.parametrize(
    ("form", "last_cell", "cause"),
    [("{}", "007", "leading zero"), ("{}.5", "07.5", "leading zero"), ("{}", "9" * 19, "too many digits")],
)
def test_read_table_checks_last_cell_of_distinct_numbers(read, form, last_cell, cause):
    cells = [*map(form.format, range(1000)), last_cell]
    with pytest.warns(DataWarning, match=cause):
        assert read("code\n" + "\n".join(cells)).code.tolist() == cells


@pytest.mark.parametrize("n_distinct", [20, 1000])
def test_read_table_plain_numbers_match_pandas(read, tmp_path, n_distinct):
    rng = np.random.default_rng(0)
    numbers = np.resize([0.0, -0.0, *rng.normal(0, 1e4, n_distinct).round(2)], 1000)
    table = pd.DataFrame({"decimal": numbers, "signed": numbers.astype(int), "unsigned": abs(numbers).astype(int)})
    table = table.join(table.mask(rng.random(table.shape) < 0.02).add_suffix(" with missing values"))
    actual = read(table.to_csv(index=False))
    pd.testing.assert_frame_equal(actual, pd.read_csv(tmp_path / "table.csv"))


def test_read_table_detects_header_of_wide_file(read):
    table = pd.DataFrame(np.random.default_rng(0).integers(5, size=(50, 300))).add_prefix("c")
    with pytest.warns(DataWarning, match="Line 1 is skipped"):
        pd.testing.assert_frame_equal(read("Export\n" + table.to_csv(index=False)), table)
    with pytest.raises(ValueError, match="line 1 looks like data"):
        read(table.to_csv(index=False, header=False))


def test_read_table_keeps_large_integers_exact_with_missing_values(read):
    with pytest.warns(DataWarning, match="too many digits"):
        table = read("account,y\n" + f"{2**60},a\n{2**60 + 1},b\n,a\n" * 5)
    assert table.account.dropna().unique().tolist() == [str(2**60), str(2**60 + 1)]


@pytest.mark.parametrize("form", ["{} kg", "${}", "{}%"])
def test_read_table_drops_common_unit(read, form):
    numbers = np.arange(20) + 0.5
    with pytest.warns(DataWarning, match="the unit '.+' is dropped"):
        assert read("a\n" + "\n".join(map(form.format, numbers))).a.tolist() == numbers.tolist()


def test_read_table_converts_or_keeps_partial_suffix(read):
    sizes = list(range(20, 40))
    with pytest.warns(DataWarning, match="'k' is read as 1e3"):
        assert read("a\n657\n" + "".join(f"{n}k\n" for n in sizes)).a.tolist() == [657, *(1000 * n for n in sizes)]
    assert read("a\n0.5\n" + "".join(f"{n}%\n" for n in sizes)).a.tolist()[:2] == ["0.5", "20%"]


def test_read_table_keeps_mixed_units_as_text(read):
    cells = [f"{i} {'kg' if i % 2 else 'lb'}" for i in range(20)]
    assert read("a\n" + "\n".join(cells)).a.tolist() == cells


def test_read_table_na_is_missing_only_in_numeric_column(read):
    text = "region,size\nNA,1\nEU,NA\nNone,-999\n?,2\n"
    with pytest.warns(DataWarning, match="'region': 'NA' is kept as a state"):
        table = read(text)
    assert table.fillna({"region": "", "size": 0}).to_numpy().T.tolist() == [["NA", "EU", "None", ""], [1, 0, -999, 2]]
    assert read(text, gaps=["NA", -999]).isna().to_numpy().T.tolist() == [[1, 0, 0, 0], [0, 1, 1, 0]]


def test_read_table_accepts_header_with_unnamed_column(read):
    with pytest.warns(DataWarning, match="Unnamed column 2"):
        assert read("a,,c\nx,u,p\ny,u,q\nx,v,p\n").columns.tolist() == ["a", "column 2", "c"]


def test_read_table_selects_first_plausible_header(read):
    rows = "".join(f"N{i},{'ab'[i % 2]},{i}.5\n" for i in range(1, 9))
    assert read("name,city,score\n\nN0,Oslo,absent\n" + rows).shape == (9, 3)
    with pytest.warns(DataWarning, match="Unnamed column 2"):
        assert read("name,,score\nN0,Oslo,absent\n" + rows).shape == (9, 3)
        assert read("name,,score\nN0,,1\nN9,,2\n" + rows).shape == (10, 3)


def test_read_table_unnamed_first_column(read):
    with pytest.warns(DataWarning, match="is named 'column 1'"):
        assert read(",a\n46,1\n64,2\n46,3\n")["column 1"].tolist() == [46, 64, 46]
    with pytest.warns(DataWarning, match="used as the index"):
        assert read(",a\nx,1\ny,2\n").a.to_dict() == {"x": 1, "y": 2}


def test_read_table_rejects_distant_repeated_header(read):
    with pytest.raises(ValueError, match="lines 202 repeat the header"):
        read(("a,b\n" + "x,y\n" * 200) * 2)


def test_read_table_accepts_name_that_is_also_state(read):
    assert read("smoker,sex\n" + "smoker,m\nnever,f\n" * 5, header=1).shape == (10, 2)
    assert read("smoker,sex,ward\n" + "smoker,m,x\nnever,f,y\n" * 5).shape == (10, 3)


def test_read_table_edge_cases(read):
    assert read("a,b\n").shape == (0, 2)
    assert read("a§b\n1§'x§y'\n", separator="§", quote="'").to_dict("list") == {"a": [1], "b": ["x§y"]}
    assert read("a  b\n 1 2\n3  4\n", "t.txt").to_dict("list") == {"a": [1, 3], "b": [2, 4]}
    assert read("# of visits,b\n1,TRUE\n2,false\n").to_dict("list") == {"# of visits": [1, 2], "b": [True, False]}


def test_read_table_selects_sheet(tmp_path):
    path = tmp_path / "t.xlsx"
    rows = [["a", "b"], [1.234, date(2024, 1, 5)], ["2,5", date(2024, 1, 6)]]
    write_workbook(path, empty=[], data=rows)
    with pytest.warns(DataWarning, match="but not in '2,5'"):
        assert hb.read_table(path).to_dict("list") == {"a": [1.234, 2.5], "b": ["2024-01-05", "2024-01-06"]}
    book = write_workbook(path, data=rows, more=[["ward", "n"], ["north", 1], [None, 2]])
    book["more"].merge_cells("A2:A3")
    book.save(path)
    with pytest.raises(ValueError, match=r"'data', 'more' are all non-empty\. Set the option sheet"):
        hb.read_table(path)
    with pytest.raises(ValueError, match="Did you mean 'more'"):
        hb.read_table(path, sheet="More")
    assert (
        hb.read_table(path, sheet="more").ward.tolist() == hb.read_table(path, sheet=2).ward.tolist() == ["north"] * 2
    )


@pytest.mark.parametrize("name", ["date_palm_yield", "visit date"])
def test_read_table_keeps_numbers_under_date_name(read, name):
    assert read(f"{name},b\n45296,1\n12000,2\n")[name].tolist() == [45296, 12000]


@pytest.mark.parametrize("label", ["Max", "SD", "Min", "Count", "Median"])
def test_read_table_keeps_last_row_named_like_statistic(read, label):
    assert read(f"name,age\nAnn,31\nBob,45\nEve,27\n{label},45\n").age.tolist() == [31, 45, 27, 45]


@pytest.mark.parametrize("row", ["Total,104,8", "Mean,35,3"])
def test_read_table_keeps_inexact_total(read, row):
    with pytest.warns(DataWarning, match=r"Lines \[5\] are kept.*option skip"):
        assert len(read(f"name,age,visits\nAnn,31,1\nBob,45,2\nEve,27,4\n{row}\n")) == 4


def test_read_table_drops_total_with_decimal_commas(read):
    with pytest.warns(DataWarning, match="Line 5 is skipped: horizontal rule.\nLines 6, 7 are skipped: totals"):
        table = read("name;cost\nAnn;1.000,5\nBob;-2,25\nEve;3\n---;---\nSumme;1.001,25\nMittelwert;333,8\n")
    assert table.cost.tolist() == [1000.5, -2.25, 3]


@pytest.mark.parametrize("footer", ["Total,103,7\nMax,45,4\n", "Total,103,7\nMean,34,9\n"])
def test_read_table_rejects_partial_totals(read, footer):
    content = "name,age,visits\nAnn,31,1\nBob,45,2\nEve,27,4\n" + footer
    with pytest.raises(ValueError, match=r"lines \[5, 6\] contain totals.*option skip"):
        read(content)
    assert len(read(content, skip=[5, 6])) == 3


def test_read_table_keeps_recurring_state_named_average(read):
    assert len(read("grade,score\nAverage,3\n" + "Good,4\nPoor,2\n" * 20 + "Average,3\n")) == 42


def test_read_table_keeps_unnamed_unsorted_integers(read):
    with pytest.warns(DataWarning, match="used as the index"):
        assert read(",b\n52000,1\n31000,2\n47000,2\n").index.tolist() == ["52000", "31000", "47000"]


@pytest.mark.parametrize(
    ("attributes", "stored_value", "expected"),
    [("", "<v/>", None), ("", "", None), ("", "<v>0</v>", None), ("", "<v>6</v>", 6), (' t="str"', "<v></v>", np.nan)],
)
def test_read_table_requires_stored_formula_values(tmp_path, attributes, stored_value, expected):
    write_workbook(tmp_path / "source.xlsx", other=[["=1+1"]], data=[["a", "b"], [1, 2], [3, "=A3*2"], [5, 10]])
    path = tmp_path / "t.xlsx"
    cell = f'<c r="B3"{attributes}><f>A3*2</f>{stored_value}</c>'
    with zipfile.ZipFile(tmp_path / "source.xlsx") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(b'<c r="B3".*?</c>', cell.encode(), source.read(name)))
    if expected is None:
        with pytest.raises(ValueError, match="formulas in 'B3' of sheet 'data' have no stored values"):
            hb.read_table(path, sheet="data")
        assert hb.read_table(path, sheet="data", skip=3).b.tolist() == [2, 10]
    else:
        np.testing.assert_array_equal(hb.read_table(path, sheet="data").b, [2, expected, 10])


def test_read_table_rejects_long_line_early(read):
    truncated = gzip.compress(b"a,b\n" + b"x" * 2 * limits.MAX_LINE_BYTES)[
        :-9
    ]  # reading to its end would fail otherwise
    with pytest.raises(ValueError, match="a line of over 4,000,000 bytes"):
        read(truncated, "t.csv.gz")
    assert read("a\n" + "x\n" * 200 + "y" * limits.MAX_LINE_BYTES + "\nx\n").a.str.len().max() == limits.MAX_LINE_BYTES


def test_read_table_rejects_oversized_sheet(tmp_path):
    book = write_workbook(tmp_path / "t.xlsx", data=[["a", "b"], [1, 2]])
    book["data"]["ZZ1000000"] = "oops"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="extends to cell ZZ1000000"):
        hb.read_table(tmp_path / "t.xlsx")


def test_read_table_enforces_size_limits(read, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="10,001 columns, and the limit is 10,000"):
        read(",".join(f"c{i}" for i in range(10_001)))
    monkeypatch.setattr(limits, "MAX_ROWS", 4)
    TABLE.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="5 rows"):
        hb.read_table(tmp_path / "t.parquet")
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(ValueError, match="over 1,000 bytes"):
        read(gzip.compress(b"a,b\n" * 1000), "t.csv.gz")


@pytest.mark.parametrize("name", ["pima.csv.gz", "sachs.csv.gz", "college_plans.csv"])
def test_read_table_matches_pandas_on_bundled_data(name):
    pd.testing.assert_frame_equal(hb.read_table(DATA / name), pd.read_csv(DATA / name))


def test_read_table_keeps_text_in_numeric_column():
    with pytest.warns(DataWarning, match="used as the index"):
        table = hb.read_table(DATA / "refinery.csv.gz")
        expected = hb.datasets.refinery()
    assert table.tag2.iloc[:2].tolist() == ["Inp OutRange", -0.047]
    as_numbers = [frame.apply(pd.to_numeric, errors="coerce").to_numpy() for frame in (table, expected)]
    np.testing.assert_allclose(*as_numbers, rtol=1e-14)


def test_read_table_result_is_writable(read):
    table = read("n,x,word,flag\n1,0.5,a,true\n2,1.5,b,false\n3,2.5,c,true\n")
    for name, value in {"n": 7, "x": 7.5, "word": "z", "flag": False}.items():
        table.loc[0, name] = value
    assert table.loc[0].tolist() == [7, 7.5, "z", False]


def test_read_table_resolves_thousands_points_in_sheet_text(tmp_path):
    path = tmp_path / "t.xlsx"
    write_workbook(path, data=[["mass", "income", "density"], ["54,2", "9.171", 1.234], ["61,5", "12.500", 2.345]])
    with pytest.warns(DataWarning, match="9.171 is read with the decimal mark ','"):
        table = hb.read_table(path)
    assert table.to_dict("list") == {"mass": [54.2, 61.5], "income": [9171, 12500], "density": [1.234, 2.345]}
