from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.app.batch.sources import Scan
from phytoscan.app.experiments.design import Description, read_design
from phytoscan.app.experiments.matching import Matcher
from phytoscan.core.errors import InputError


def sheet(folder, text, encoding="utf-8"):
    (folder / "design.csv").write_bytes(text.encode(encoding))
    return read_design(folder / "design.csv")


def described(folder, text, encoding="utf-8"):
    return [row.description for row in sheet(folder, text, encoding).rows]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,plant,day,kind,units,up,watering\nscans/a.ply,007,1.5,maize,cm,y,séché\n", "utf-8"),
        (
            "Trial 4;;\r\n\r\nFile;Plant ID;Day;KIND;Units;Up;Watering\r\n"
            "scans\\a.ply;007;1,5;Maize;CM;Y;séché\r\n;;;\r\n",
            "cp1252",
        ),
        (
            "Filename\tPlant\tDAS\tKind\tUnits\tUp axis\tWatering\t\r\n"
            " scans/a.ply \t007\tday 1.5\tmaize\tcm\ty\tséché\t\r\n",
            "utf-16",
        ),
    ],
)
def test_a_sheet_is_read_as_people_save_it(tmp_path, text, encoding):
    (row,) = sheet(tmp_path, text, encoding).rows
    assert row.file == tmp_path / "scans/a.ply"
    assert row.description == Description("007", 1.5, "", "maize", "cm", "y", {"watering": "séché"})


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d", "%Y%m%d", "%a %d %b %Y"],
)
@given(start=st.dates(date(2001, 1, 1), date(2040, 1, 1)), column=st.sampled_from(["time", "Date", "day"]))
def test_every_spelling_of_a_column_of_dates_gives_the_same_days(tmp_path_factory, spelling, start, column):
    days = [start + timedelta(step) for step in (0, 7, 14)]  # One of them lies after the twelfth.
    text = f"plant;{column}\n" + "".join(f"p;{day:{spelling}}\n" for day in days)
    folder = tmp_path_factory.getbasetemp()
    assert [row.time for row in described(folder, text)] == [f"{day}T00:00:00" for day in days]


def test_times_of_day_and_spreadsheet_serials(tmp_path):
    assert described(tmp_path, "plant,date,time\np,2026-04-03,2:30 PM\n")[0].time == "2026-04-03T14:30:00"
    assert described(tmp_path, "plant,time\np,46115.5\n")[0].time == "2026-04-03T12:00:00"
    assert described(tmp_path, "plant,time\np,03.04.2026 08:15\n")[0].time == "2026-04-03T08:15:00"
    assert described(tmp_path, "plant,time\np,3\n")[0].day == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("plant,time\np,03/04/2026\np,05/04/2026\n", "line 2: in '03/04/2026' either the day or the month"),
        ("plant,time\np,13/04/2026\np,04/14/2026\n", "line 2 has its day first, and that on line 3 its month"),
        ("plant,time\np,3 April\n", "line 2: the date '3 April' lacks its year"),
        ("plant,day\np,1\np,soon\n", "line 3: day 'soon' is not a number"),
        ("plant,kind\np,potato\n", "line 2: kind must be one of"),
        ("plant,units\np,inch\n", "line 2: units must be one of"),
        ("file,plant,day\n,,3\n", "line 2: it names neither a file nor a plant"),
        ("file,light\na.ply,sun\na.ply,shade\n", "line 3 .a.ply. say different things"),
        ("pot,day\n1,2\n", "needs a column named file, or one named plant"),
    ],
)
def test_a_doubtful_sheet_is_refused_with_its_line_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        sheet(tmp_path, text)


def test_rows_with_no_file_go_by_plant_and_date(tmp_path):
    def levels(matcher, plant, time):
        return [row.factors["light"] for row in matcher.describe(Scan(tmp_path / time, plant, time, time))]

    by_plant = Matcher(sheet(tmp_path, "plant,light\n7,sun\nB,shade\n"))
    assert [levels(by_plant, *scan) for scan in [("007", "1"), ("007", "2"), ("b", "3"), ("c", "4")]] == [
        ["sun"], ["sun"], ["shade"], [],
    ]  # fmt: skip
    by_date = Matcher(sheet(tmp_path, "plant,date,light\na,2026-04-03,sun\na,2026-04-04,shade\n"))
    assert levels(by_date, "a", "2026-04-04T09:00:00+02:00") == ["shade"]
    with pytest.raises(InputError, match=r"line 2 \(a\) and line 3 \(a\) both fit"):
        levels(Matcher(sheet(tmp_path, "plant,day,light\na,1,sun\na,2,shade\n")), "a", "2026-04-04T09:00")
