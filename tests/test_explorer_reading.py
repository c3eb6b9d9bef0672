"""A file as people save it gives the clean file's table, or a message that names the cause."""

import csv
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from tram.errors import DataError, LimitError, ModelWarning
from tram.explorer import read_table, reading
from tram.explorer.reading import parse_table

CLEAN = "town,größe,n\nZürich,1.5,1200\nGenève,-22.25,7\nBern,3,45\n"
TABLE = pd.DataFrame({"town": ["Zürich", "Genève", "Bern"], "größe": [1.5, -22.25, 3], "n": [1200, 7, 45]})
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, **options):
    return parse_table(text.encode(), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1200", "1.200"),
        GERMAN.replace("1200", "1'200"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-", "−"),
        CLEAN.replace("ü", "u\u0308"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
    ],
)
def test_spellings_of_a_file_give_the_same_table(text):
    table = read(text)
    assert_frame_equal(table.data, TABLE)
    assert not table.notes


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Swiss towns\n\n" + CLEAN, 1),
        ("Swiss towns, 2024\n" + CLEAN, 1),
        ("Swiss towns;;\n;;\n" + GERMAN, 1),
        ("sep=;\n" + GERMAN, 1),
        (CLEAN + "\nSource: the census office,,\n", 6),
    ],
)
def test_titles_and_footnotes_are_skipped_with_a_note(text, line):
    table = read(text)
    assert_frame_equal(table.data, TABLE)
    assert [note.split(",")[0] for note in table.notes] == [f"Skipped line {line}"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a row of column names"),
        ("x,y\n", "needs a row of column names"),
        ("1.5,2\n3,4\n", "Line 1 .* numbers where the column names"),
        ("Ann,34\nBob,27\n", "Line 1 .* numbers where the column names"),
        ("x,x\n1,2\n", "Several columns are named 'x'"),
        ("x,y\n1,2\n3\n5,6\n", "Line 3 has 1 values"),
        ("name,x,y\nAnn,1,5,2,5\nBob,3,5,4,5\n", "Line 2 has 5 values"),
        ('x,y\n1,2\n"3,4\n5,6\n', "line 3 .* quotation marks"),
        (CLEAN + CLEAN, "Line 5 repeats the column names"),
        (CLEAN + "Total,-17.75,1252\n", "Line 5 .* sum up"),
        ("x;y\n1,234;1\n2,345;2\n", "line 2, column 'x' has '1,234'.* Choose the decimal mark"),
        ("x;y\n1,5;1\n2.5;2\n", "line 3, column 'x' has '2.5'"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_cause(text, cause):
    with pytest.raises(DataError, match=cause):
        read(text)


def test_the_decimal_option_settles_an_ambiguous_file():
    text = "x;y\n1,234;1\n2,345;2\n"
    assert list(read(text, decimal="comma").data["x"]) == [1.234, 2.345]
    assert list(read(text, decimal="point").data["x"]) == [1234, 2345]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_chosen(encoding):
    with pytest.raises(DataError, match="not UTF-8"):
        parse_table(CLEAN.encode(encoding))
    assert_frame_equal(parse_table(CLEAN.encode(encoding), encoding=encoding).data, TABLE)


def test_numbers_with_a_stray_word_are_left_out_with_its_line():
    table = read("x,y\n" + "".join(f"{k},{k}.5\n" for k in range(20)) + "20,about 7\n")
    assert list(table.data) == ["x"]
    assert "line 22, column 'y' has 'about 7'" in table.notes[0]


def test_levels_that_differ_only_in_case_get_a_note():
    assert "'Yes', which is kept apart from 'yes'" in read("x,y\n1,yes\n2,Yes\n3,no\n").notes[0]


def test_read_table_warns_of_what_it_skips(tmp_path):
    (tmp_path / "towns.csv").write_text("Swiss towns\n" + GERMAN, encoding="utf-8")
    with pytest.warns(ModelWarning, match="Skipped line 1"):
        assert_frame_equal(read_table(tmp_path / "towns.csv"), TABLE)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(st.integers(-(10**7), 10**7), min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_numbers_survive_any_separator_and_decimal_mark(cents, separator, mark):
    file = io.StringIO()
    rows = [[f"{value / 100:.2f}".replace(".", mark) for value in row] for row in cents]
    csv.writer(file, delimiter=separator).writerows([["a", "b", "c"], *rows])
    np.testing.assert_array_equal(read(file.getvalue()).data, np.array(cents) / 100)


def test_text_beyond_the_limits_is_refused():
    for text in (
        "x" * (reading.MAX_BYTES + 1),
        "x,y\n" + "1,2\n" * (reading.MAX_ROWS + 1),
        "a," * 300 + "\n" + "1," * 300,
    ):
        with pytest.raises(LimitError, match="25 MB"):
            read(text)


def parquet(data, **options):
    pytest.importorskip("pyarrow")
    return data.to_parquet(compression="zstd", **options)


def test_parquet_keeps_values_and_the_order_of_categories():
    grade = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    data = parse_table(parquet(TABLE.assign(grade=grade, cost=[Decimal("1.25")] * 3).set_axis([7, 3, 5]))).data
    assert_frame_equal(data[list(TABLE)].astype(object), TABLE.astype(object))
    assert data["grade"].dtype == grade.dtype
    assert list(data.columns[3:]) == ["grade", "cost"] and data["cost"].dtype == float


def test_a_small_parquet_file_that_unpacks_to_too_much_is_refused(monkeypatch):
    with pytest.raises(LimitError, match="200,000 rows"):
        parse_table(parquet(pd.DataFrame({"x": np.zeros(reading.MAX_ROWS + 1)})))
    monkeypatch.setattr(reading, "MAX_UNPACKED_BYTES", 10**6)
    for cells in (["a" * 2 * 10**6], ["a" * 2000] * 1000):
        with pytest.raises(LimitError, match="Unpacked"):
            parse_table(parquet(pd.DataFrame({"x": cells})))


def test_a_damaged_parquet_file_is_named_as_such():
    with pytest.raises(DataError, match="Parquet file cannot be read"):
        parse_table(parquet(TABLE)[:40] + b"PAR1")
