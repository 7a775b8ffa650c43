import openpyxl
import pytest

from phytoscan.app import compare, read_traits
from phytoscan.core import InputError


def values_of(tmp_path, text, encoding="utf-8"):
    (tmp_path / "m.csv").write_text(text, encoding)
    return {row.trait: row.value for row in read_traits(tmp_path / "m.csv")}


def test_measurements_are_found_on_a_later_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Measured by", "the night shift"])
    sheet = book.create_sheet()
    sheet.append(["plant", "height (cm)"])
    sheet.append(["pot\N{NO-BREAK SPACE}1", "48,6"])
    book.save(tmp_path / "m.xlsx")
    assert [(row.plant, row.value) for row in read_traits(tmp_path / "m.xlsx")] == [("pot 1", 486)]


def test_a_value_is_compared_with_that_of_its_own_day(tmp_path):
    (tmp_path / "t.csv").write_text("plant,trait,value,day\na,height,50,1.0\na,height,60,2.0\na,height,70,3.0\n")
    (tmp_path / "m.csv").write_text("plant,Day,height\nA,3,72\nA,1,49\n")
    (score,) = compare(tmp_path / "t.csv", tmp_path / "m.csv")
    assert score.errors.tolist() == [-2, 1]


def test_a_unit_column_gives_the_unit(tmp_path):
    assert values_of(tmp_path, "plant,height,unit\na,4.86,cm\n") == {"height": pytest.approx(48.6)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "plant\theight\tleaf area (mm²)\tleaves\tUnits\na\t4,86\t120\t3\tcm\n",
        "plant,height,unit,leaf_area,unit,leaves\na,4.86,cm,1.2,cm²,3\n",
        "plant,height,leaf_area,leaves,leaf area unit,height unit\na,4.86,1.2,3,sq cm,Centimetres\n",
        "plant,Height in cm,Leaf area in cm²,leaves,height of pot\na,4.86,1.2,3,9\n",
        "plant,height,leaf_area (cm²),leaves\n,[cm],cm²,-\na,4.86,1.2,3\n",
        "plant;height;leaf_area;leaves\na;4,86 cm;120mm²;3\n",
        "plant,trait,value,unit\na,Height (cm),4.86,cm\na,leaf_area,1.2,cm²\na,leaves,3,-\n",
    ],
)
def test_units_wherever_people_put_them(tmp_path, text, encoding):
    expected = {"height": 48.6, "total_leaf_area": 120, "leaf_count": 3}
    assert values_of(tmp_path, text, encoding) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("plant,height (mm),unit\na,4.86,cm\n", "line 2: height is given in both mm and cm"),
        ("plant,height,unit\na,4.86,cm\nb,5.1,\n", "line 3: height has no unit"),
        ("plant,height,leaf_area,unit\na,4.86,12,cm\n", "line 2: 'cm' is not a unit of leaf_area"),
        ("plant,height,unit\na,2,inch\n", "line 2: 'inch' is not a unit of height"),
    ],
)
def test_a_doubtful_unit_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"m.csv: {cause}"):
        values_of(tmp_path, text)
