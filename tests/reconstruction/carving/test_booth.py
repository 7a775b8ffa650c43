from dataclasses import replace

import numpy as np
import pytest

from benchmarks.accuracy.booth import count_pieces, silhouette_scores
from benchmarks.scenes.booth import maize_plants
from benchmarks.speed.peers.baselines import BOUNDS as TOMATO_BOUNDS
from benchmarks.speed.peers.baselines import tomato_scene
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.repair import thin_parts as recovery
from phytoscan.reconstruction.carving.repair.poses import refine_poses
from phytoscan.reconstruction.carving.settings import BoothSettings
from tests.reconstruction.booth_scenes import (
    BOUNDS,
    bead_plant,
    camera_at,
    draw,
    draw_all,
    furthest_from,
    photograph,
    ring,
    share_kept,
    turned,
)

CAMERAS, PLANT = ring(), bead_plant()
MASKS = draw_all(CAMERAS, PLANT)


def carve(cameras=CAMERAS, masks=MASKS, voxel=3, **settings):
    return reconstruct_booth(cameras, None, masks, BoothSettings(voxel, **settings))


def swapped(items, changes):
    return [changes.get(index, item) for index, item in enumerate(items)]


def used_cameras(result):
    return [Camera.from_dict(camera) for camera in result.summary["cameras"]]


def pixels_off(cameras, truth):
    return max(
        np.linalg.norm(a.project(PLANT[:, :3]) - b.project(PLANT[:, :3]), axis=1).mean()
        for a, b in zip(cameras, truth, strict=True)
    )


def test_photographs_become_a_48_channel_cloud_with_no_settings():
    result = reconstruct_booth(CAMERAS, [photograph(mask) for mask in MASKS])
    cloud, summary = result.cloud, result.summary
    assert cloud.channels().shape == (summary["points"], 48)
    assert summary["flags"] == []
    assert summary["voxels"] > summary["points"]
    assert min(summary["coverage"].values()) > 0.95
    assert share_kept(result.hull, PLANT) == 1
    assert furthest_from(PLANT, cloud.xyz) < 12
    assert np.median(cloud.colour, axis=0).tolist() == [40, 90, 30]
    assert summary["cameras"] == [camera.to_dict() for camera in CAMERAS]


@pytest.mark.parametrize("count", [2, 3, 4, 7, 8, 40])
def test_any_number_of_sound_views_is_left_alone_and_too_few_are_flagged(count):
    cameras = ring(max(count, 3))[:count]
    result = carve(cameras, draw_all(cameras, PLANT))
    assert share_kept(result.hull, PLANT) == 1
    assert [flag for flag in result.summary["flags"] if count > 2 or flag != "clipped"] == ["few_views"] * (count < 8)


def test_a_leaf_that_leaves_two_frames_is_kept_and_flagged_but_strict_removes_it():
    cameras = swapped(CAMERAS, {view: replace(CAMERAS[view], size=(225, 480)) for view in (1, 4)})
    masks = draw_all(cameras, PLANT)
    default, strict = carve(cameras, masks), carve(cameras, masks, strict=True)
    assert share_kept(default.hull, PLANT) == 1
    assert default.summary["flags"] == ["clipped"]
    assert "cam_01, cam_04" in default.summary["notes"][0]
    assert share_kept(strict.hull, PLANT) < 0.9
    assert "clipped" in strict.summary["flags"]
    columns = np.max([cameras[view].project(default.cloud.xyz)[:, 0] for view in (1, 4)], axis=0)
    level, above_the_pot = default.cloud.scalars["clipped"], default.cloud.xyz[:, 2] > 100
    assert set(level[above_the_pot & (columns > 230)]) == {1}
    assert set(level[columns < 220]) == {0}
    assert strict.cloud.scalars["clipped"].max() == 2


@pytest.mark.parametrize(
    ("colour", "flags"), [((120, 80, 50), []), ((40, 90, 30), ["clipped"])], ids=["stick", "shoot"]
)
def test_a_stick_that_leaves_the_picture_does_not_clip_the_plant(colour, flags):
    rod = np.column_stack([np.linspace((60, -40, 40), (75, -40, 900), 300), np.full(300, 4)])
    images = [
        photograph(mask, backdrop=photograph(draw(camera, rod), colour))
        for camera, mask in zip(CAMERAS, MASKS, strict=True)
    ]
    cloud = reconstruct_booth(CAMERAS, images, settings=BoothSettings(3)).cloud
    assert cloud.meta["flags"] == flags
    assert furthest_from(rod, cloud.xyz[cloud.scalars["clipped"] > 0]) < 5
    assert cloud.scalars["clipped"][cloud.xyz[:, 2].argmax()] == 2


def test_a_volume_that_cuts_the_plant_is_flagged_but_one_that_cuts_the_pot_is_not():
    assert carve(bounds=(-200, -200, 0, 200, 200, 400)).summary["flags"] == ["clipped"]
    assert carve(bounds=(-60, -200, 0, 200, 200, 500)).summary["flags"] == ["clipped"]
    assert carve(bounds=(-200, -200, 50, 200, 200, 500)).summary["flags"] == []


def test_a_camera_inside_the_volume_has_no_say_on_what_is_behind_it():
    inside = camera_at("inside", (190, 190, 250), (900, 900, 250), focal=200)
    result = carve([*CAMERAS, inside], [*MASKS, draw(inside, PLANT)], bounds=BOUNDS)
    assert np.array_equal(result.cloud.xyz, carve(bounds=BOUNDS).cloud.xyz)
    assert result.summary["flags"] == []
    assert not result.cloud.visible[:, -1].any()


def test_no_phantom_fills_space_that_few_views_see():
    floor = np.arange(480)[:, None] > 455
    result = carve(
        masks=[mask | floor * (view % 3 == 2) for view, mask in enumerate(MASKS)], bounds=[-2000] * 3 + [2000] * 3
    )
    assert furthest_from(PLANT, result.cloud.xyz) < 15


def test_a_crumb_is_dropped_only_where_some_views_are_blind():
    crumbs = np.array([[0, 0, 590, 3.5], [150, 0, 60, 3.5]])
    bush = np.vstack([PLANT, [0, 0, 250, 70]])
    seen = [[((p >= 0) & (p < c.size)).all() for p in c.project(crumbs[:, :3])] for c in CAMERAS]
    assert np.sum(seen, axis=0).tolist() == [10, 15]
    hull = carve(masks=draw_all(CAMERAS, np.vstack([bush, crumbs])), voxel=1).hull
    assert hull.contains((crumbs[:, :3] - hull.grid.lower).astype(int)).tolist() == [False, True]


SPOILT = {
    "blank": np.zeros_like(MASKS[7]),
    "inverted": ~MASKS[7],
    "half filled": MASKS[7] | (np.arange(360) < 180),
    "half erased": MASKS[7] & (np.arange(480) < 240)[:, None],
    "another plant": draw(CAMERAS[7], bead_plant(1)),
}


@pytest.mark.parametrize("fault", SPOILT)
def test_a_spoilt_mask_is_left_out_and_named(fault):
    result = carve(masks=swapped(MASKS, {7: SPOILT[fault]}))
    assert result.summary["flags"] == ["left_out:cam_07"]
    assert share_kept(result.hull, PLANT) == 1
    assert result.cloud.views == 15
    assert not result.cloud.visible[:, 7].any()


def test_several_spoilt_masks_are_all_left_out():
    result = carve(masks=swapped(MASKS, {2: SPOILT["blank"], 7: SPOILT["inverted"], 11: SPOILT["half filled"]}))
    assert result.summary["flags"] == ["left_out:cam_02", "left_out:cam_07", "left_out:cam_11"]
    assert share_kept(result.hull, PLANT) == 1


@pytest.mark.parametrize("fault", SPOILT)
def test_a_rig_of_six_also_finds_its_spoilt_mask(fault):
    views = [0, 2, 5, 7, 9, 13]
    result = carve([CAMERAS[view] for view in views], [SPOILT[fault] if view == 7 else MASKS[view] for view in views])
    assert result.summary["flags"] == ["left_out:cam_07", "few_views"]


def test_a_seam_in_the_wall_does_not_cost_a_view():
    seam = np.abs(np.arange(480) - 100)[:, None] < 3
    assert carve(masks=swapped(MASKS, {3: MASKS[3] | seam})).summary["flags"] == []


@pytest.mark.parametrize("distortion", [(), (-0.2, 0.05)])
def test_a_bumped_camera_is_named_and_put_back(distortion):
    truth = ring(distortion=distortion)
    result = carve(swapped(truth, {4: turned(truth[4], (0.5, 1, 0), 0.4)}), draw_all(truth, PLANT))
    assert result.summary["flags"] == ["moved:cam_04"]
    assert result.summary["pose_shift_px"]["cam_04"] == pytest.approx(6.3, abs=1)
    assert pixels_off(used_cameras(result), truth) < 1
    assert share_kept(result.hull, PLANT) == 1


def test_a_camera_far_off_its_pose_is_left_out():
    result = carve(swapped(CAMERAS, {4: turned(CAMERAS[4], (0, 1, 0), 3)}))
    assert result.summary["flags"] == ["left_out:cam_04"]


def test_only_movable_cameras_move_and_large_masks_are_reduced():
    truth = [camera.scaled(6) for camera in CAMERAS[:7]]
    cameras = swapped(truth, {4: turned(truth[4], (1, 0, 0), 0.2)})
    fit = refine_poses(cameras, draw_all(truth, PLANT), movable=[4], rays=700)
    assert np.flatnonzero(fit.shift_px).tolist() == [4]
    assert pixels_off(fit.cameras, truth) < 2 < 15 < pixels_off(cameras, truth)
    assert fit.after_px < fit.before_px / 3


def test_a_swaying_plant_keeps_its_thin_parts():
    rng, plant, cameras = np.random.default_rng(0), bead_plant(stalk=1.5), CAMERAS
    swayed = [
        replace(c, camera_from_world=c.camera_from_world @ rigid(np.eye(3), rng.normal(0, 2.5, 3))) for c in cameras
    ]
    masks = draw_all(swayed, plant)
    plain, mended = carve(cameras, masks, refine=False), carve(cameras, masks)
    assert count_pieces(plain.cloud.xyz, 3) > 3
    assert count_pieces(mended.cloud.xyz, 3) == 1
    assert silhouette_scores(mended.cloud.xyz, 3, used_cameras(mended), masks)[0] > 0.95


@pytest.mark.parametrize(
    ("candidates", "voxel", "kept", "pieces"), [(3_000_000, 4, 0.98, 1), (10_000, 8, 0.9, 5)], ids=["fine", "coarse"]
)
def test_stalks_thinner_than_a_voxel_are_recovered(monkeypatch, candidates, voxel, kept, pieces):
    monkeypatch.setattr(recovery, "_MAX_CANDIDATES", candidates)
    plant = bead_plant(stalk=0.6)
    masks = draw_all(CAMERAS, plant)
    mended = carve(masks=masks, voxel=4)
    assert share_kept(carve(masks=masks, voxel=4, refine=False).hull, plant) < 0.8
    assert share_kept(mended.hull, plant) > kept
    assert furthest_from(plant, mended.cloud.xyz) < 7 + 2 * voxel
    assert count_pieces(mended.cloud.xyz, 4) <= pieces
    assert mended.summary["flags"] == []


def test_poses_in_metres_are_named():
    cameras = [
        replace(c, camera_from_world=rigid(c.camera_from_world[:3, :3], c.camera_from_world[:3, 3] / 1000))
        for c in CAMERAS
    ]
    with pytest.raises(InputError, match="probably in metres"):
        reconstruct_booth(cameras, None, MASKS)
    summary = carve(cameras, bounds=BOUNDS, strict=True).summary
    assert summary["flags"] == ["empty"]
    assert "probably in metres" in summary["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"masks": [SPOILT["blank"]] * 15}, "no plant"),
        ({"masks": swapped(MASKS, {7: SPOILT["blank"]}), "strict": True}, "cam_07 is blank"),
        ({"bounds": (0, 0, 0, 0.4, 0.4, 0.7), "voxel": 0.01}, "Bounds are in millimetres"),
        ({"masks": [np.roll(mask, 37 * view, axis=1) for view, mask in enumerate(MASKS)]}, "do not meet"),
    ],
)
def test_an_empty_result_names_its_likely_cause(arguments, cause):
    result = carve(**arguments)
    assert result.summary["flags"] == ["empty"]
    assert result.cloud.channels().shape == (0, 48)
    assert cause in result.summary["notes"][0]


@pytest.mark.parametrize(("mask", "message"), [(MASKS[3][:400], "360x400"), (MASKS[3].T, "480x360.*rotated")])
def test_a_frame_of_the_wrong_size_is_refused(mask, message):
    with pytest.raises(InputError, match=f"cam_03.*{message}") as refusal:
        reconstruct_booth(CAMERAS, swapped([None] * 15, {3: photograph(mask)}), MASKS)
    assert "360x480" in str(refusal.value)


def test_the_real_tomato(real_data):
    real_data("maxi-marvin-tomato")
    cameras, masks = tomato_scene().cameras, tomato_scene().masks
    strict = carve(cameras, masks, 1, bounds=TOMATO_BOUNDS, strict=True).summary
    assert (strict["voxels"], strict["points"]) == (2_415_880, 587_479)
    assert carve(cameras, masks, None).summary["flags"] == ["clipped"]
    bumped = swapped(cameras, {7: turned(cameras[7], (0, 1, 0), 0.2)})
    assert carve(bumped, masks, 1).summary["flags"] == ["clipped", "moved:cam_07"]


def test_real_maize_beats_the_published_carver(real_data):
    real_data("maize-silhouettes")
    phenomenal = {"plant_1": (0.755, 0.651), "plant_2": (0.877, 0.750), "plant_4": (0.943, 0.696)}
    for name, cameras, masks in maize_plants():
        result = carve(cameras, masks, 4)
        recall, _, iou = silhouette_scores(result.cloud.xyz, 4, used_cameras(result)[:12], masks[:12])
        if name in phenomenal:
            assert recall >= phenomenal[name][0]
            assert iou >= phenomenal[name][1] + 0.05
        else:
            assert count_pieces(result.cloud.xyz, 4) == 1
