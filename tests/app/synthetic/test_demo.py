import numpy as np

from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.images import read_image
from phytoscan.core.formats.tables import read_table


def trait(path, name):
    table = read_table(path)
    return table.numbers("value")[table.text("trait").index(name)]


def test_the_booth_demo_goes_from_scan_to_traits_and_can_be_run_again(cli, tmp_path):
    outcome = cli("demo", "--scale", 0.5, "-o", tmp_path)
    assert outcome.code == 0 and "Step 4 of 4" in outcome.out
    cloud = read_cloud(tmp_path / "cloud.ply")
    assert cloud.channels().shape[1] == 48 and set(cloud.label) == {0, 1, 2, 3}
    measured, true = (trait(tmp_path / name, "width") for name in ("traits.csv", "true-traits.csv"))
    assert abs(measured / true - 1) < 0.1
    assert read_image(tmp_path / "picture.png").std() > 10 and (tmp_path / "report.html").exists()
    assert cli("demo", "--scale", 0.5, "-o", tmp_path).code == 0
    assert np.array_equal(read_cloud(tmp_path / "cloud.ply").xyz, cloud.xyz)


def test_the_turntable_demo_measures_a_panicle(cli, tmp_path):
    assert cli("demo", "--rig", "turntable", "--scale", 0.35, "-o", tmp_path).code == 0
    assert set(read_cloud(tmp_path / "cloud.ply").label) == {0, 1}
    measured, true = (trait(tmp_path / name, "panicle_length") for name in ("traits.csv", "true-traits.csv"))
    assert abs(measured / true - 1) < 0.2


def test_the_demo_leaves_a_users_results_alone(cli, tmp_path):
    (tmp_path / "traits.csv").write_text("mine")
    outcome = cli("demo", "-o", tmp_path)
    assert outcome.code == 1 and "traits.csv" in outcome.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
