import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import atomic_path, natural_key, safe_name
from phytoscan.core.formats.tables import read_table, write_table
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
