import csv
from datetime import date, datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import atomic_path, natural_key, read_text, safe_name
from phytoscan.core.formats.tables import read_table, write_table
from phytoscan.core.settings import read_toml
from phytoscan.core.threads import parallel_map, parallel_ranges


def table_of(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return read_table(tmp_path / "t.csv", ["plant", "leaf_angle"], {"plant": ["pot"]})


@pytest.mark.parametrize(
    "text",
    [
        "plant,leaf_angle\n007,1.5\nb,\nc,1234.5\n",
        "\ufeffPlant;Leaf angle\r\n007;1,5\r\n;\r\nb;NA\r\nc;1.234,5\r\n",
        'sep=,\nAngles by plant\n\n" POT ",Leaf-Angle,\n007, 1.5,\nb\nc,"1,234.5",\n,,\n',
        "plant\tleaf_angle\n007\t1,50\nplant\tleaf_angle\nb\t-\nc\t1 234,5",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    table = table_of(tmp_path, text)
    assert table.text("plant") == ["007", "b", "c"]
    np.testing.assert_array_equal(table.numbers("leaf_angle"), [1.5, np.nan, 1234.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('plant,leaf_angle\na,"1,234"\n', "line 2.*decimal comma or thousands"),
        ("plant;leaf_angle\na;1.5\nb;2,5\n", "line 3.*decimal comma"),
        ("plant,leaf_angle\na,1,5\n", "line 2 has more cells"),
        ("plant,leaf_angle\na,steep\n", "line 2.*'steep' is not a number"),
        ("plant,angle\na,1\n", "column leaf_angle"),
        ("plant,leaf_angle,Leaf angle\na,1,2\n", "two columns"),
    ],
)
def test_a_doubtful_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        table_of(tmp_path, text).numbers("leaf_angle")


@given(st.lists(st.text("=+-@'\",;\nab0é", min_size=1).map(str.strip).filter(bool), max_size=5))
def test_written_text_is_no_formula_and_comes_back(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(path, ["plant", "value"], [(plant, -1.5) for plant in ids])
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(file))
    table = read_table(path, ["plant", "value"])
    assert table.text("plant") == ids
    assert table.numbers("value").tolist() == [-1.5] * len(ids)


@given(st.sets(st.text("aA./\\ :<é", max_size=4) | st.sampled_from(["..", "con", "x" * 300]), max_size=20))
def test_safe_names_are_distinct_and_stay_in_their_folder(texts):
    names = [safe_name(text) for text in texts]
    assert len({name.casefold() for name in names}) == len(texts)
    assert all(0 < len(name) <= 80 and not set(name) & set("./\\:<") and name != "con" for name in names)


def test_natural_order():
    assert sorted(["Cam_10", "cam_2", "7"], key=natural_key) == ["7", "cam_2", "Cam_10"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a.txt") as partial:
        partial.write_text("new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]


def test_nested_parallel_calls_cover_every_item_once(monkeypatch):
    monkeypatch.setenv("PHYTOSCAN_THREADS", "3")
    pieces = parallel_map(lambda count: parallel_ranges(range, count), [0, 1, 50, 7])
    assert [[item for piece in ranges for item in piece] for ranges in pieces] == [[*range(n)] for n in (0, 1, 50, 7)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(st.text("a1;\t²°µéÄß\N{EN DASH}\n", max_size=40))
def test_text_comes_back_from_every_encoding_of_windows(tmp_path_factory, encoding, text):
    text = text.replace("ß", "ßa").replace("Ä", "Äa").replace("é", "éa")  # Else these bytes may spell UTF-8.
    path = tmp_path_factory.mktemp("text") / "a.txt"
    path.write_text(text, encoding, newline="\r\n")
    assert read_text(path) == text


def test_a_workbook_gives_its_first_sheet_with_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the trial"])
    sheet = book.create_sheet()
    for row in [[], ["Plant", "Day", "Treatment", "Height"], [7, date(2026, 5, 27), "dry", 1.234]]:
        sheet.append(row)
    sheet.append(["007", datetime(2026, 5, 28, 14, 30), None, 0.1 + 0.2])
    sheet.merge_cells("C3:C4")
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["plant"])
    assert table.rows == [["7", "2026-05-27", "dry", "1.234"], ["007", "2026-05-28T14:30:00", "dry", "0.3"]]
    assert (table.lines, table.numbers("height").tolist()) == ([3, 4], [1.234, 0.3])
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(InputError, match=r"t\.xlsx: not a workbook"):
        read_table(tmp_path / "t.xlsx")


def test_our_own_symbols_are_written_as_they_are(tmp_path):
    write_table(tmp_path / "t.csv", ["plant", "edge"], [["+1", "+"]], verbatim=["edge"])
    assert (tmp_path / "t.csv").read_text().split() == ["plant,edge", "'+1,+"]


@pytest.mark.parametrize("text", ["a = " + "[" * 3000 + "]" * 3000, "a." * 900 + "b = 1", "a = " + "{b=" * 3000])
def test_deeply_nested_toml_is_refused(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=r"a\.toml.*nested"):
        read_toml(tmp_path / "a.toml")
