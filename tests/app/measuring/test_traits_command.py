import csv
from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from phytoscan.app.measuring.compare import compare, read_traits
from phytoscan.app.measuring.measure import write_traits
from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import write_cloud
from phytoscan.core.formats.images import read_image
from phytoscan.core.formats.tables import read_table
from phytoscan.traits.rows import UNITS, TraitRow
from tests.traits import built_plants as built


@pytest.fixture(scope="module")
def tomato(tmp_path_factory):
    path = tmp_path_factory.mktemp("plants") / "007.ply"
    write_cloud(path, built.tomato(pitch=1.1).cloud)
    return path


def rows_of(plant, **traits):
    return [
        TraitRow(plant, "leaf", rank, trait, value, UNITS[trait], "")
        for trait, values in traits.items()
        for rank, value in enumerate(values, 1)
    ]


def test_table_skeleton_picture_and_comparison(cli, tomato, tmp_path):
    (tmp_path / "ruler.csv").write_text(
        "Trial 3\n\nPot;Leaf;Internode length (cm);Notes\n7;2;4,5;\n;3;5,0;bent\n;9;3,0;\n"
    )
    extras = ("--picture", tmp_path / "p.png", "--compare", tmp_path / "ruler.csv")
    outcome = cli("traits", tomato, "--kind", "tomato", "-o", tmp_path / "t.csv", *extras)
    assert outcome.code == 0 and "2 of 3" in outcome.out
    table = read_table(tmp_path / "t.csv")
    assert table.header == ("plant", "organ", "rank", "trait", "value", "unit", "flag", "low", "high")
    assert set(table.text("plant")) == {"007"}
    scores = read_table(tmp_path / "t.comparison.csv")
    assert scores.numbers("bias") == pytest.approx([2.5], abs=1) and scores.numbers("share") == pytest.approx([0.667])
    assert all(read_image(tmp_path / name).std() > 10 for name in ("p.png", "t.comparison.png"))


def read_skeleton(path):
    """As TomatoWUR does, with none of our code: points, and beside them edges that may leave the last rows empty."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    edges = [(int(float(row["parentid"])), int(float(row["vid"])), row["edgetype"]) for row in rows if row["vid"]]
    return np.array([[float(row[axis]) for axis in "xyz"] for row in rows]), edges


def assert_is_a_tree(points, edges):
    parents, children, kinds = zip(*edges, strict=True)
    graph = coo_array((np.ones(len(edges)), (parents, children)), (len(points),) * 2)
    assert set(kinds) == {"<", "+"} and len(breadth_first_order(graph, 0)[0]) == len(points) == len(edges) + 1


def test_the_skeleton_and_the_mesh_open_in_other_readers(cli, tomato, tmp_path):
    extras = ("--skeleton", tmp_path / "s.csv", "--mesh", tmp_path / "m.ply")
    assert cli("traits", tomato, "-o", tmp_path / "t.csv", *extras).code == 0
    points, edges = read_skeleton(tmp_path / "s.csv")
    assert_is_a_tree(points, edges)
    on_stem = [points[parent, 2] for parent, _, kind in edges if kind == "+" and np.hypot(*points[parent, :2]) < 0.001]
    assert sorted(on_stem) == pytest.approx([0.06, 0.105, 0.16, 0.2, 0.25], abs=0.002)

    mesh = PlyData.read(tmp_path / "m.ply")
    vertices, faces = mesh["vertex"], np.vstack(mesh["face"]["vertex_indices"])
    a, b, c = np.column_stack([vertices[axis] for axis in "xyz"])[faces.T]
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2 * (vertices["label"][faces[:, 0]] == 3)
    assert np.bincount(vertices["instance"][faces[:, 0]], areas)[1:] == pytest.approx([built.BLADE_AREA] * 5, rel=0.06)


def test_that_reader_takes_the_skeleton_that_tomatowur_publishes(real_data):
    assert_is_a_tree(*read_skeleton(next(real_data("maxi-marvin-tomato").glob("skeleton_*.csv"))))


@pytest.mark.parametrize(("cloud", "kind"), [(built.panicle(), "rice"), (Cloud(np.zeros((0, 3))), "tomato")])
def test_a_panicle_and_an_empty_pot_can_be_drawn(cli, tmp_path, cloud, kind):
    write_cloud(tmp_path / "c.ply", cloud)
    extras = ("--picture", tmp_path / "p.png", "--skeleton", tmp_path / "s.csv", "--id", "=$\\frac{$")
    assert cli("traits", tmp_path / "c.ply", "--kind", kind, "-o", tmp_path / "t.csv", *extras).code == 0
    assert (tmp_path / "p.png").exists() and "\n'=$" in (tmp_path / "t.csv").read_text()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda cloud: replace(cloud, xyz=cloud.xyz / 1000), (), "--units"),
        (lambda cloud: cloud, ("--kind", "rice"), "not a rice class"),
        (lambda cloud: replace(cloud, label=cloud.label - 2), (), "--kind"),
        (lambda cloud: cloud, ("--soil", "900"), "--soil"),
        (lambda cloud: cloud, ("--picture", "p.gif"), ".png"),
        (lambda cloud: cloud, ("--skeleton", "c.ply"), "would replace it"),
        (lambda cloud: cloud, ("--compare", "absent.csv"), "absent.csv"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(cli, tmp_path, monkeypatch, change, options, cause):
    monkeypatch.chdir(tmp_path)
    write_cloud("c.ply", change(built.tomato(pitch=1.5).cloud))
    outcome = cli("traits", "c.ply", "--kind", "tomato", "-o", "t.csv", *options)
    assert outcome.code == 1 and cause in outcome.err and outcome.err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["c.ply"]


def test_units_and_up_are_converted(cli, tmp_path):
    cloud = built.tomato(pitch=1.5).cloud
    write_cloud(tmp_path / "c.ply", replace(cloud, xyz=cloud.xyz[:, [0, 2, 1]] * [1, 1, -1] / 1000))
    cli("traits", tmp_path / "c.ply", "--kind", "tomato", "--units", "m", "--up", "y", "-o", tmp_path / "t.csv")
    turns = [row.value for row in read_traits(tmp_path / "t.csv") if row.trait == "phyllotactic_angle"]
    assert turns == pytest.approx([137.5] * 4, abs=4)


def test_scores_wrap_angles_and_count_what_is_unmatched():
    measured = rows_of("a", phyllotactic_angle=[None, 358, 100], leaf_length=[110, 90, 100])
    turn, length = compare(measured, rows_of("A", phyllotactic_angle=[None, 2, 94], leaf_length=[100] * 4))
    assert (turn.mae, turn.bias) == pytest.approx((5, 1))
    assert (length.share, length.bias, length.mape, length.rmse) == pytest.approx((0.75, 0, 20 / 3, (200 / 3) ** 0.5))


def test_node_heights_match_leaves_past_one_that_was_missed():
    manual = rows_of(
        "a", node_height=[50, 100, 150, 200], internode_length=[None, 50, 50, 50], leaf_angle=[10, 20, 30, 40]
    )
    measured = rows_of("a", node_height=[52, 149, 203], internode_length=[None, 97, 54], leaf_angle=[10, 30, 40])
    _, internode, angle = compare(measured, manual)
    assert (internode.measured.tolist(), internode.total, angle.mae, angle.share) == ([54], 3, 0, 0.75)


@pytest.mark.parametrize(
    "text",
    [
        "plant,rank,trait,value,unit\na,,height,31,cm\na,2,leaf_area,12.5,cm²\na,2,leaf angle,40,°\n",
        "ID\tLeaf\tPlant height [m]\tLeaf area (cm^2)\tLeaf angle (°)\r\na\t\t0.31\t\t\r\na\t2\t0.31\t12.5\t40\r\n",
        "plant,rank,trait,value\na,,Height,310\na,2,leaf_area_mm2,1250\na,2,leaf_angle,40\na,3,leaf_angle,NA\n",
    ],
)
def test_manual_tables_in_either_layout(tmp_path, text):
    (tmp_path / "m.csv").write_text(text, encoding="utf-8")
    rows = {(row.plant, row.trait, row.rank): row.value for row in read_traits(tmp_path / "m.csv")}
    assert rows == pytest.approx({("a", "height", None): 310, ("a", "leaf_area", 2): 1250, ("a", "leaf_angle", 2): 40})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("plant,height (inch)\na,3\n", "not a unit of height"),
        ("plant,height (cm2)\na,3\n", "not a unit of height"),
        ("plant,leaf_angle\na,3\n", "needs a rank"),
        ("plant,height\na,3\na,4\n", "line 3: a second"),
        ("plant,weight\na,3\n", "no value of any trait"),
        ("plant,height\nz,3\n", "none of its plants"),
        ("height\n3\n", "give each row its id"),
    ],
)
def test_ambiguous_manual_tables_are_refused(tmp_path, text, cause):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        compare(rows_of("a", leaf_angle=[1]) + rows_of("b", leaf_angle=[1]), tmp_path / "m.csv")


def test_compare_reads_back_a_table_of_many_plants(cli, tmp_path):
    write_traits(tmp_path / "t.csv", rows_of("=1+1", leaf_angle=[10, 20]) + rows_of("b", leaf_angle=[30]))
    outcome = cli("compare", tmp_path / "t.csv", tmp_path / "t.csv", "--plot", tmp_path / "p.svg")
    assert outcome.code == 0 and "3 of 3" in outcome.out and (tmp_path / "p.svg").exists()
