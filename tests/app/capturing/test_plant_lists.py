import openpyxl
import pytest

from phytoscan.app.capturing.plant_lists import read_plant_list
from phytoscan.core import InputError


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "Plant name\nÄ1\nÄ2\nÄ3\n"),
        ("a.txt", "# trial 4\n\nÄ1\nÄ2\n# second tray\nÄ3\n\n\n"),
        ("a.txt", "Trial 4\nPot No.\nÄ1\nÄ2\nÄ3"),
        ("a.txt", "Ä1\n\nÄ2\n\nÄ3\n\n"),
        ("a.txt", "plant,note\nÄ1,\nÄ2,x\nÄ3,\n"),
        ("a.csv", "# trial 4\nRow;Plant name\n1;Ä1\n2;Ä2\n3;Ä3\n;\n"),
        ("a.csv", "id,name\nÄ1,Moneymaker\nÄ2,Moneymaker\nÄ3,Roma\n"),
    ],
)
def test_headers_and_comments_are_no_plants(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert read_plant_list(tmp_path / name) == ["Ä1", "Ä2", "Ä3"]


@pytest.mark.parametrize(
    "ids", [["#1", "#2"], ["WT1", "WT2", "mut-1", "mut-2"], ["A1", "B1", "C1"], ["Roma", "Ailsa", "Heinz"]]
)
def test_ids_of_several_patterns_are_all_kept(tmp_path, ids):
    (tmp_path / "a.txt").write_text("\n".join(ids))
    assert read_plant_list(tmp_path / "a.txt") == ids


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "plant\np1\n\np3\np4\n", "line 3 has no plant id"),
        ("a.csv", "plant,note\np1,x\n,\np3,z\n", "line 3 has no plant id"),
        ("a.csv", "plant,note\n,\np2,x\np3,z\n", "line 2 has no plant id"),
        ("a.txt", "p1\np2\n\np4\n", "line 3 has no plant id"),
        ("a.txt", "Pflanze\nA1\nB-2\n", "'Pflanze', looks like a title"),
        ("a.txt", "Trial 4\npot 1\npot 2\n", "'Trial 4', looks like a title"),
        ("a.txt", "Trial 4\n2026-05-27\nA1\nB1\nB2\n", "'Trial 4', looks like a title"),
        ("a.txt", "p1\n#p2\np3\n", "line 2 may be a comment"),
        ("a.txt", "p1\nplant\np3\n", "line 2 is a header, but has ids above"),
    ],
)
def test_a_line_that_could_shift_every_id_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_plant_list(tmp_path / name)


def test_a_workbook_is_a_list_too(tmp_path):
    book = openpyxl.Workbook()
    for cell in ["Barcode", 1001, 1002]:
        book.active.append([cell])
    book.save(tmp_path / "a.xlsx")
    assert read_plant_list(tmp_path / "a.xlsx", "1002") == ["1002"]
