import numpy as np
import pytest

from phytoscan.core.errors import InputError
from phytoscan.simulation.rendering.lens import image_points
from phytoscan.simulation.rice import CULTIVARS, PANICLE, STEM, grow_rice
from phytoscan.simulation.turntable_rig import true_table_pose, turntable_calibration


def length(path):
    return np.linalg.norm(np.diff(path, axis=0), axis=1).sum()


def test_a_seed_fixes_the_plant():
    first, again, other = (grow_rice(np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(first.mesh.vertices, again.mesh.vertices)
    assert first.traits == again.traits != other.traits


@pytest.mark.parametrize("seed", range(12))
def test_the_truth_describes_the_mesh(seed):
    plant = grow_rice(np.random.default_rng(seed))
    mesh = plant.mesh
    assert set(mesh.label) == {PANICLE, STEM}
    assert length(plant.axis) == pytest.approx(plant.trait("stem_length") + plant.trait("panicle_length"))
    assert np.linalg.norm(mesh.select(mesh.label == PANICLE).vertices - plant.axis[-1], axis=1).min() < 0.1
    assert mesh.instance.max() == plant.trait("primary_branches")
    assert 12 < plant.trait("panicle_volume") / len(plant.grains) < 50

    middle = (plant.axis[0] + plant.neck) / 2
    ring = plant.axis[np.linalg.norm(plant.axis - middle, axis=1).argmin()]
    radius = np.linalg.norm(mesh.vertices - ring, axis=1).min()
    assert 2 * radius == pytest.approx(plant.trait("stem_diameter"), rel=0.02)


@pytest.mark.parametrize("cultivar", CULTIVARS)
def test_panicles_stay_in_the_nominal_view(cultivar):
    rig = turntable_calibration()
    for seed in range(5):
        vertices = grow_rice(np.random.default_rng(seed), cultivar).mesh.vertices[::20]
        for angle in (0, 90, 180, 270):
            for device in (rig.cameras[0], rig.projector):
                pose = device.camera_from_world @ true_table_pose(rig.turntable, angle)
                pixels = image_points(device, vertices @ pose[:3, :3].T + pose[:3, 3])
                assert ((pixels > 0) & (pixels < device.size)).all(axis=1).mean() > 0.9


def test_an_unknown_cultivar_is_named():
    with pytest.raises(InputError, match="basmati"):
        grow_rice(np.random.default_rng(0), "basmati")
