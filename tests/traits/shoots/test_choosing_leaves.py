"""Which branches get a rank, and in what order."""

from dataclasses import replace

import numpy as np
import pytest

from phytoscan.core.cloud import Cloud
from phytoscan.core.edits import record_labels
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.simulation import grow_plant, sample_surface
from phytoscan.traits.measurement import measure_cloud, number_leaves
from phytoscan.traits.shoots.organs import find_architecture
from tests.traits import built_plants as built


def towards(bearing, tilt):
    bearing, tilt = np.radians([bearing, tilt])
    return np.array([np.sin(tilt) * np.cos(bearing), np.sin(tilt) * np.sin(bearing), np.cos(tilt)])


class Shoot:
    """An upright stem from the origin, to which stalks and blades are added."""

    def __init__(self, length, radius, pitch):
        self.rng, self.pitch, self.parts = np.random.default_rng(0), pitch, []
        self.stalk([0, 0, 0], [0, 0, length], radius=radius)

    def stalk(self, *path, radius):
        self.parts.append((built.tube(self.rng, np.array(path, float), radius, self.pitch), 2))

    def blade(self, foot, direction, length, width):
        side = np.cross(direction, [0, 0, 1]) * width / 2 / np.hypot(*direction[:2])
        half = direction * length / 2
        self.parts.append((built.ellipse(self.rng, foot + half, half, side, self.pitch), 3))

    def leaf(self, height, direction, length):
        foot = np.array([0, 0, height]) + direction * length / 2
        self.stalk([0, 0, height], foot, radius=1.2)
        self.blade(foot, direction, length / 2, length / 4)

    @property
    def cloud(self):
        counts = [len(points) for points, _ in self.parts]
        label = np.repeat([label for _, label in self.parts], counts)
        blade = np.repeat(np.arange(len(counts)), counts) * (label == 3)
        return Cloud(np.vstack([points for points, _ in self.parts]), label=label, blade=blade)


def by_rank(cloud, kind, trait):
    return {row.rank: row.value for row in measure_cloud(cloud, kind).rows if row.trait == trait}


def test_the_longer_of_a_pair_comes_first_and_no_internode_lies_between_them():
    shoot = Shoot(150, 2.5, 0.7)
    for height, bearing, length in ((40, 0, 50), (40, 180, 60), (90, 90, 100), (90, 270, 85), (140, 10, 70)):
        shoot.leaf(height, towards(bearing, 60), length)
    assert list(by_rank(shoot.cloud, "plant", "leaf_length").values()) == pytest.approx([60, 50, 100, 85, 70], rel=0.05)
    assert by_rank(shoot.cloud, "plant", "internode_length") == pytest.approx({3: 50, 5: 50}, abs=1.5)


def test_a_leafy_shoot_in_an_axil_and_a_bare_tip_that_bends_away_have_no_rank():
    shoot = Shoot(170, 2.5, 0.7)
    for height, bearing in ((40, 0), (90, 137), (140, 275)):
        shoot.leaf(height, towards(bearing, 70), 100)
    shoot.leaf(92, towards(137, 30), 80)
    shoot.stalk([0, 0, 170], np.array([0, 0, 170]) + 45 * towards(50, 60), radius=1.5)
    assert list(by_rank(shoot.cloud, "plant", "leaf_angle").values()) == pytest.approx([70] * 3, abs=3)


@pytest.mark.parametrize("lean", [0, 45, 70])
def test_a_grass_keeps_its_blades_however_it_leans_and_its_whorl_goes_by_age(lean):
    shoot, blades = Shoot(300, 5, 1.5), ((60, 70, 150), (140, 60, 220), (220, 50, 280), (300, 35, 260), (300, 12, 300))
    for index, (height, tilt, length) in enumerate(blades):
        foot = np.array([0, 0, height]) + 4 * towards(180 * index, 90)
        shoot.blade(foot, towards(180 * index, tilt), length, 24)
    cloud = shoot.cloud.transformed(rigid(rotation_about([0.3, 1, 0], lean)))
    found = find_architecture(cloud.xyz, cloud.label, cloud.blade, "grass")
    assert [leaf.length for leaf in found.leaves] == pytest.approx([length for *_, length in blades], rel=0.07)


def test_an_inflorescence_ranks_bare_siliques_and_each_shoot_with_its_hanging_leaf_but_not_the_rosette():
    shoot, heights = Shoot(200, 1, 0.3), np.array([45, 75, 90, 104, 109, 125, 133, 150, 162, 180])
    for index, height in enumerate(heights):
        node = np.array([0, 0, height])
        shoot.stalk(node, node + 26 * towards(137.5 * index, 50), radius=0.45)
        if index < 2:
            shoot.blade(node + towards(137.5 * index, 90), towards(137.5 * index + 50, 150), 30, 8)
    for bearing in range(0, 360, 60):
        shoot.blade(np.array([0, 0, 3]) + towards(bearing, 90), towards(bearing, 88), 35, 12)
    assert list(by_rank(shoot.cloud, "arabidopsis", "node_height").values()) == pytest.approx(heights, abs=1.5)
    leaning = shoot.cloud.transformed(rigid(rotation_about([1, 0, 0], 20)))
    assert list(by_rank(leaning, "arabidopsis", "phyllotactic_angle").values()) == pytest.approx([137.5] * 9, abs=4)


def test_a_leaf_that_hangs_below_the_stems_foot_is_not_taken_for_the_stem():
    shoot = Shoot(300, 4, 0.9)
    for height, bearing in ((130, 137), (200, 275), (270, 50)):
        shoot.leaf(height, towards(bearing, 60), 140)
    shoot.stalk([0, 0, 60], [35, 0, 65], [55, 0, 40], [60, 0, -60], radius=1.2)
    for index, height in enumerate((-60, -45, -45, -15, -15, 15, 15)):
        direction = towards(0, 175) if index == 0 else towards(90 + 180 * index, 110)
        shoot.blade(np.array([57.5 - height / 20, 0, height]), direction, 30, 14)
    assert list(by_rank(shoot.cloud, "tomato", "node_height").values()) == pytest.approx([60, 130, 200, 270], abs=4)


def test_the_blade_that_is_measured_is_the_terminal_one():
    shoot, direction = Shoot(120, 3, 0.7), towards(0, 70)
    shoot.leaf(50, direction, 120)
    shoot.leaf(100, towards(137, 60), 100)
    for bearing in (80, -80):
        shoot.blade(np.array([0, 0, 50]) + 35 * direction, towards(bearing, 90), 70, 32)
    assert by_rank(shoot.cloud, "tomato", "blade_length")[1] == pytest.approx(60, rel=0.05)


def test_splitting_one_leaf_leaves_the_others_as_they_were():
    rng = np.random.default_rng(3)
    cloud = sample_surface(grow_plant(rng, "tomato", height=300, pot=False, stick=False).mesh, 1.8, rng)
    made = record_labels(number_leaves(replace(cloud, instance=None), "tomato"))
    before, top = by_rank(made, "tomato", "leaf_length"), made.instance.max()
    own = made.instance == 3
    is_split = own & (made.xyz[:, 0] > np.median(made.xyz[own, 0]))
    after = by_rank(replace(made, instance=np.where(is_split, top + 1, made.instance)), "tomato", "leaf_length")
    del before[3]
    assert {rank: after[rank] for rank in before} == pytest.approx(before, rel=0.01)


def test_siliques_that_are_one_voxel_thick_are_all_ranked():
    shoot, heights = Shoot(200, 0.7, 0.2), np.arange(60, 190, 9)
    for index, height in enumerate(heights):
        shoot.stalk([0, 0, height], np.array([0, 0, height]) + 25 * towards(137.5 * index, 55), radius=0.1)
    voxels = np.unique(np.rint(shoot.cloud.xyz), axis=0)
    hull = Cloud(voxels, label=np.full(len(voxels), 2), meta={"voxel": 1.0})
    assert list(by_rank(hull, "arabidopsis", "node_height").values()) == pytest.approx(heights, abs=2.5)
