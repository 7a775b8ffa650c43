"""The speed benchmarks' tables, and the page that they fill. Nothing is timed here."""

import pytest

from benchmarks.__main__ import PAGE, tables, with_tables
from benchmarks.speed.rows import Command, Fact, Job, Race, figure


@pytest.mark.parametrize(("value", "text"), [(0.00523, "0.0052"), (1.04, "1"), (26.4, "26"), (1203, "1,200")])
def test_a_figure_has_two_digits(value, text):
    assert figure(value) == text


def test_a_run_replaces_every_table_of_the_page():
    rows = [Fact("Processor", "any"), Job("A job", 3.0), Command("run", (1.0, None, 20.0)), Race("A step", 0.5, "X", 4)]
    page = with_tables(PAGE.read_text(encoding="utf-8"), tables(rows, baseline=2.0))
    assert [line for line in page.splitlines() if line.startswith("| ")][1::2] == [
        "| Processor | any |",
        "| A job | 3 | 1.5 |  |",
        "| `run` | 1 |  | 20 |",
        "| A step | 0.5 | X | 8 |",
    ]
