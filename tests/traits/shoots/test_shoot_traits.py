from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from benchmarks.accuracy.traits import outcomes
from benchmarks.scenes.trait_plants import Subject
from phytoscan.core.cloud import Cloud
from phytoscan.core.edits import record_labels
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.traits.measurement import measure_cloud, number_leaves
from phytoscan.traits.shoots.doubts import SHOOT_TRAITS
from phytoscan.traits.shoots.organs import find_architecture
from tests.traits import built_plants as built
from tests.traits.real_plants import real_seedlings


def table(cloud, **options):
    return {
        (row.trait, row.rank): row for row in measure_cloud(replace(cloud, instance=None), "tomato", **options).rows
    }


def values(rows, trait):
    return [row.value for (name, _), row in rows.items() if name == trait]


def with_points(cloud, xyz, label):
    return Cloud(np.vstack([cloud.xyz, xyz]), label=np.append(cloud.label, np.full(len(xyz), label)))


@pytest.fixture(scope="module")
def plant():
    return built.tomato()


def test_every_trait_of_a_plant_of_known_sizes(plant):
    rows, flat = table(plant.cloud), plant.cloud.xyz[::7, :2]
    assert values(rows, "leaf_count") == values(rows, "blade_count") == [5]
    assert values(rows, "height") == pytest.approx([250 + 110 * np.cos(np.radians(55))], abs=1.5)
    assert values(rows, "width") == pytest.approx([np.linalg.norm(flat[:, None] - flat, axis=2).max()], rel=0.02)
    shadow = 5 * (built.BLADE_AREA + 3.6 * 55) * np.sin(np.radians(55)) + np.pi * 16
    assert values(rows, "projected_area") == pytest.approx([shadow], rel=0.07)
    assert values(rows, "stem_length") == pytest.approx([290], abs=2)
    assert values(rows, "stem_diameter") == pytest.approx([8], rel=0.02)
    assert values(rows, "node_height") == pytest.approx([60, 105, 160, 200, 250], abs=1.5)
    assert values(rows, "internode_length") == pytest.approx([45, 55, 40, 50], abs=1.5)
    assert values(rows, "phyllotactic_angle") == pytest.approx([137.5] * 4, abs=2)
    assert values(rows, "leaf_angle") == pytest.approx([55] * 5, abs=2)
    assert values(rows, "leaf_length") == pytest.approx([110] * 5, rel=0.03)
    assert values(rows, "leaf_area") == pytest.approx([built.BLADE_AREA] * 5, rel=0.05)
    assert values(rows, "blade_length") == pytest.approx([50] * 5, rel=0.05)
    assert values(rows, "blade_width") == pytest.approx([26] * 5, rel=0.05)
    assert values(rows, "volume") == pytest.approx([ConvexHull(plant.cloud.xyz).volume], rel=0.01)
    assert not any(row.flag for row in rows.values())


@pytest.mark.parametrize("bend", [(230, 100), (170, 170), (255, 90)])
def test_leaves_are_ranked_along_a_stem_whose_tip_is_bent_over_and_the_mirror_image_turns_the_other_way(bend):
    plant = built.tomato(places=(50, 100, 150, 200, 245), length=310, bend=bend, angle=65)
    shuffled = replace(plant.cloud, instance=np.array([0, 4, 1, 5, 3, 2])[plant.cloud.instance])
    for mirror, turn in ((1, 137.5), (-1, 222.5)):
        result = measure_cloud(replace(shuffled, xyz=shuffled.xyz * [mirror, 1, 1]), "tomato")
        assert np.array([leaf.node for leaf in result.organs.leaves]) == pytest.approx(
            plant.nodes * [mirror, 1, 1], abs=3
        )
        assert [row.value for row in result.rows if row.trait == "phyllotactic_angle"] == pytest.approx(
            [turn] * 4, abs=3
        )
        assert result.organs.stem.length == pytest.approx(310, rel=0.02)


def test_a_leaf_past_the_top_of_the_bend_ranks_last_though_it_hangs_lower():
    plant = built.tomato(places=(50, 100, 150, 235, 310), length=340, bend=(160, 185), angle=80, turn=150)
    assert plant.nodes[4, 2] < plant.nodes[3, 2] + 1
    found = find_architecture(plant.cloud.xyz, plant.cloud.label)
    assert np.array([leaf.node for leaf in found.leaves]) == pytest.approx(plant.nodes, abs=4)


def test_leaf_geometry_instances_and_the_cylinder_model(plant):
    found = find_architecture(plant.cloud.xyz, plant.cloud.label)
    assert np.mean(found.instance == plant.cloud.instance) > 0.98
    for leaf, direction in zip(found.leaves, plant.directions, strict=True):
        assert leaf.axis @ direction > 0.999
        assert np.hypot(*leaf.base[:2]) == pytest.approx(4, abs=0.4)
    skeleton = found.skeleton
    assert skeleton.parents[0] == -1 and (skeleton.parents[1:] < np.arange(1, len(skeleton.parents))).all()
    assert set(skeleton.leaves[skeleton.orders == 1]) == {1, 2, 3, 4, 5}
    assert [np.median(skeleton.radii[skeleton.orders == order]) for order in (0, 1)] == pytest.approx([4, 1.8], rel=0.1)


@settings(max_examples=8)
@given(st.floats(0, 360), st.floats(30, 110), st.floats(0.3, 3), st.floats(0, 20))
def test_angles_and_proportions_hold_at_any_pose_and_size(spin, angle, scale, lean):
    cloud = built.tomato(angle=angle, pitch=1.1).cloud
    pose = rigid(rotation_about([1, 0, 0], lean) @ rotation_about([0, 0, 1], spin), [500, -300, 40])
    rows = table(replace(cloud, xyz=cloud.xyz * scale).transformed(pose))
    assert values(rows, "leaf_angle") == pytest.approx([angle] * 5, abs=5)
    assert values(rows, "internode_length") == pytest.approx(scale * np.array([45, 55, 40, 50]), rel=0.08)


def test_the_order_of_the_points_does_not_matter(plant):
    forward, backward = table(plant.cloud), table(plant.cloud.select(slice(None, None, -1)))
    assert [row.value for row in forward.values()] == pytest.approx([row.value for row in backward.values()], rel=1e-3)


@pytest.mark.parametrize("hidden_as", [None, 1, 3])
def test_a_hidden_stretch_of_stem_is_bridged_and_flagged(plant, hidden_as):
    cloud = plant.cloud
    hidden = (cloud.instance == 0) & (np.abs(cloud.xyz[:, 2] - 133) < 17)
    rows = table(replace(cloud, label=np.where(hidden, hidden_as, cloud.label)) if hidden_as else cloud.select(~hidden))
    assert values(rows, "internode_length") == pytest.approx([45, 55, 40, 50], abs=1.5)
    assert [rows["internode_length", rank].flag for rank in (2, 3, 4, 5)] == ["", "bridged", "", ""]
    assert rows["stem_length", None].flag == "bridged"


def test_a_stem_that_a_model_called_a_stick_is_measured_as_stem(plant):
    cloud = plant.cloud
    label = np.where((cloud.instance == 0) & (cloud.xyz[:, 2] < 130), 1, cloud.label)
    rows = table(replace(cloud, label=label, confidence=np.ones(len(cloud))))
    assert values(rows, "node_height") == pytest.approx([60, 105, 160, 200, 250], abs=1.5)
    assert values(rows, "height") == pytest.approx([313], abs=2)


def test_a_petiole_whose_foot_is_hidden_is_carried_back_to_its_node(plant):
    cloud = plant.cloud
    rows = table(cloud.select((cloud.instance != 3) | (np.hypot(*cloud.xyz[:, :2].T) > 14)))
    assert values(rows, "internode_length") == pytest.approx([45, 55, 40, 50], abs=2.5)
    assert rows["leaf_angle", 3].flag == "bridged"


def test_speckled_labels_and_far_strays_change_nothing(plant):
    rng, cloud = np.random.default_rng(1), plant.cloud
    label = np.where(rng.random(len(cloud)) < 0.06, rng.integers(0, 4, len(cloud)), cloud.label)
    rows = table(with_points(replace(cloud, label=label), rng.normal([300, 0, 600], 2, (8, 3)), 3))
    assert values(rows, "internode_length") == pytest.approx([45, 55, 40, 50], abs=1.5)
    assert values(rows, "height") == pytest.approx([313], abs=2)


def test_a_shoot_in_an_axil_and_a_stalk_that_brushes_the_stem_are_not_leaves(plant):
    rng = np.random.default_rng(2)
    shoot = plant.nodes[1] + [[0, 0, 3], 45 * (0.45 * plant.directions[1] + [0, 0, 0.65])]
    passing = np.array([[-40, 5.5, 75], [40, 5.5, 90]])
    stalks = np.vstack([built.tube(rng, np.array(path, float), 1.3, 0.8) for path in (shoot, passing)])
    rows = table(with_points(plant.cloud, stalks, 2))
    assert values(rows, "leaf_angle") == pytest.approx([55] * 5, abs=3)


def test_a_stem_seen_from_one_side_keeps_its_diameter(plant):
    cloud = plant.cloud
    rows = table(cloud.select((cloud.instance > 0) | (cloud.xyz[:, 0] > -0.5)))
    assert values(rows, "stem_diameter") == pytest.approx([8], rel=0.05)
    assert values(rows, "leaf_count") == [5]


def test_a_blade_scanned_on_both_sides_counts_once(plant):
    cloud = plant.cloud
    rows = table(
        with_points(
            cloud,
            built.tomato(seed=5).cloud.select(built.tomato(seed=5).cloud.label == 3).xyz + np.array([0, 0, 0.5]),
            3,
        )
    )
    assert values(rows, "leaf_area") == pytest.approx([built.BLADE_AREA] * 5, rel=0.07)


def test_clipping_flags_sizes_but_not_nodes_and_other_flags_go_everywhere(plant):
    rows = table(replace(plant.cloud, meta={"flags": ["clipped", "left_out:cam_07"]}))
    assert rows["height", None].flag == rows["leaf_area", 5].flag == "clipped;left_out"
    assert rows["internode_length", 3].flag == "left_out"


def test_heights_are_taken_from_the_soil_where_it_is_given(plant):
    plain, lower = table(plant.cloud), table(plant.cloud, soil=-30)
    assert table(replace(plant.cloud, meta={"soil": -30.0})) == lower
    for key in (("height", None), ("stem_length", None), ("node_height", 1)):
        assert lower[key].value - plain[key].value == pytest.approx(30, abs=1)


@pytest.mark.parametrize("count", [0, 1, 19, 20, 60, 400])
@pytest.mark.parametrize("shape", ["ball", "line", "plane", "point"])
@pytest.mark.parametrize("kind", ["tomato", "rice"])
def test_a_cloud_that_is_no_plant_gives_values_or_flags(count, shape, kind):
    rng = np.random.default_rng(count)
    spread = {"ball": [20, 20, 20], "line": [0, 0, 50], "plane": [30, 30, 0], "point": [0, 0, 0]}[shape]
    classes = (2, 3) if kind == "tomato" else (0, 1)
    for label in (np.full(count, classes[0]), np.full(count, classes[1]), rng.choice(classes, count)):
        cloud = Cloud(rng.normal(0, spread, (count, 3)), label=label)
        if shape == "point" and count >= 100:
            with pytest.raises(InputError, match="mm across"):
                measure_cloud(cloud, kind)
            continue
        rows = measure_cloud(cloud, kind).rows
        assert rows and all(row.flag if row.value is None else np.isfinite(row.value) for row in rows)


def test_carved_tomatoes_against_their_generator_joined_by_rank():
    found = []
    for index in range(3):
        true = Subject("tomato", 31, index, in_booth=True).true_cloud()
        found += outcomes("tomato", true, table(true).values())
    errors = {trait: np.abs([one.error for one in found if one.trait == trait]) for trait in SHOOT_TRAITS}
    assert np.nanmedian(errors["internode_length"]) < 5 and np.nanmedian(errors["stem_diameter"]) < 8
    assert np.nanmedian(errors["leaf_area"]) < 8
    assert max(np.nanmedian(errors["leaf_angle"]), np.nanmedian(errors["phyllotactic_angle"])) < 4
    sound = [one for one in found if not one.flagged]
    assert len(sound) > len(found) / 3 and np.mean([one.gross for one in sound]) < 0.1


@pytest.mark.parametrize(("habit", "form"), [("maize", "grass"), ("arabidopsis", "inflorescence")])
def test_other_forms_are_recognised_and_ranked(habit, form):
    right, recognised = [], []
    for index in range(4):
        true = Subject(habit, 32, index, in_booth=False).true_cloud()
        result = measure_cloud(replace(true, instance=None), habit)
        assert np.array_equal(result.cloud.blade, true.blade)
        found = outcomes(habit, true, result.rows)
        right.append(np.mean([not one.gross for one in found if one.trait in ("node_height", "leaf_angle")]))
        recognised.append(find_architecture(true.xyz, true.label, true.blade).form)
    assert np.median(right) > 0.8 and recognised.count(form) >= 3


@given(st.floats(0, 360))
@settings(max_examples=4)
def test_a_turn_about_z_changes_nothing(plant, spin):
    turned = table(plant.cloud.transformed(rigid(rotation_about([0, 0, 1], spin), [70, -20, 5])))
    for key, row in table(plant.cloud).items():
        assert turned[key].value == pytest.approx(
            row.value, rel=0.03 if "area" in key[0] or "blade" in key[0] else 0.002
        )


def test_intervals_hold_the_true_values_of_a_clean_plant(plant):
    rows = table(plant.cloud)
    assert all(row.low <= row.value <= row.high for row in rows.values())
    for rank, true in enumerate([45, 55, 40, 50], 2):
        row = rows["internode_length", rank]
        assert row.low <= true <= row.high
    assert rows["height", None].high - rows["height", None].low < 0.1 * 313


def test_edited_leaves_keep_their_numbers_and_unedited_ones_are_found_anew(plant):
    made = record_labels(number_leaves(replace(plant.cloud, instance=None), "tomato"))
    before = {(row.trait, row.rank): row for row in measure_cloud(made, "tomato").rows}
    # Leaves 1 and 2 are swapped, 3 is deleted, and 5 is merged into 4.
    edited = replace(made, instance=np.array([0, 2, 1, 0, 7, 7])[made.instance])
    result = measure_cloud(edited, "tomato")
    rows = {(row.trait, row.rank): row for row in result.rows}
    assert np.array_equal(result.cloud.instance, edited.instance)
    assert [leaf.rank for leaf in result.organs.leaves] == [1, 2, 7] and rows["leaf_count", None].value == 3
    assert [rows["node_height", rank].value for rank in (1, 2)] == pytest.approx([105, 60], abs=1.5)
    assert rows["leaf_area", 7].value == pytest.approx(2 * built.BLADE_AREA, rel=0.05)
    assert rows["leaf_length", 1].value == pytest.approx(before["leaf_length", 2].value, rel=0.005)
    assert all("edited" in row.flag for row in result.rows) and not any("edited" in r.flag for r in before.values())


def test_edited_classes_and_blades_are_followed(plant):
    made = record_labels(number_leaves(replace(plant.cloud, instance=None), "tomato"))
    removed = measure_cloud(replace(made, label=np.where(made.instance == 2, -1, made.label)), "tomato")
    assert [round(leaf.node[2] / 5) * 5 for leaf in removed.organs.leaves] == [60, 160, 200, 250]
    top = (made.instance == 5) & (made.blade > 0)
    halved = replace(made, blade=np.where(top & (made.xyz[:, 2] > np.median(made.xyz[top, 2])), 99, made.blade))
    rows = table(halved)
    assert values(rows, "blade_count") == [6] and values(rows, "leaf_count") == [5]


def test_only_the_organs_at_a_cut_are_clipped(plant):
    cloud = plant.cloud
    marks = np.where((cloud.instance == 2) & (cloud.label == 3), 2, 0).astype(np.uint8)
    rows = table(replace(cloud, scalars={"clipped": marks}, meta={"flags": ["clipped"]}))
    assert {key for key, row in rows.items() if key[1] and "clipped" in row.flag} == {
        (trait, 2) for trait in ("leaf_length", "leaf_area", "blade_length", "blade_width")
    }
    assert rows["width", None].flag == "clipped" and not rows["height", None].flag


def test_a_stick_that_leaves_the_picture_clips_nothing(plant):
    cloud = with_points(
        plant.cloud, built.tube(np.random.default_rng(0), np.array([[9, 0, 0], [9, 0, 420.0]]), 2, 1), 1
    )
    rows = table(replace(cloud, scalars={"clipped": 2 * (cloud.xyz[:, 2] > 400).astype(np.uint8)}))
    assert values(rows, "height") == pytest.approx([313], abs=2) and not any("clipped" in r.flag for r in rows.values())


def test_real_seedlings(real_data):
    errors = []
    for cloud, blades in real_seedlings(real_data("tomato-seedlings")):
        rows = table(cloud)
        assert all(row.flag for row in rows.values() if row.value is None)
        assert 0.5 < rows["stem_diameter", None].value < 4
        errors.append(rows["blade_count", None].value - blades)
    assert len(errors) == 45 and np.mean(np.abs(errors) <= 1) >= 0.9


def test_a_lone_stick_or_a_few_leaves_have_every_value_flagged(plant):
    for kept, flag in ((plant.cloud.instance == 0, "no_leaves"), (plant.cloud.label == 3, "no_stem")):
        assert {row.flag for row in table(plant.cloud.select(kept)).values()} == {flag}
