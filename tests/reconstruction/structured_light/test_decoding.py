import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import look_at
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.core.patterns.sequence import Flat, Gray, PatternSequence, Phase
from phytoscan.reconstruction.structured_light.decoding.stack import Decoded, decode
from phytoscan.reconstruction.structured_light.depth.triangulation import Triangulator
from tests.pattern_stacks import SIZE, photograph, true_coordinates

COLUMNS, ROWS = true_coordinates()
LEVELS = (Flat(kind="white"), Flat(kind="black"))


def sequence_of(*blocks):
    return PatternSequence(size=SIZE, blocks=blocks)


def error(found, truth=COLUMNS):
    assert np.isfinite(found).mean() > 0.995
    return np.sqrt(np.nanmean((found - truth) ** 2))


@pytest.mark.parametrize(
    ("name", "limit"),
    [("phase", 0.02), ("gray", 0.06), ("slstudio-gray", 0.06), ("slstudio-2x3", 0.03), ("ti-gray", 0.06)],
)
def test_named_layouts_decode_to_a_small_part_of_a_pixel(name, limit):
    sequence = pattern_sequence(name, SIZE)
    decoded = decode(photograph(sequence, COLUMNS, ROWS), sequence)
    assert error(decoded.columns) < limit
    assert decoded.rows is None
    assert 0.5 < decoded.confidence.min() <= decoded.confidence.max() <= 1
    assert decoded.texture.std() < 0.03 * decoded.texture.mean()


@pytest.mark.parametrize(
    "blocks",
    [
        (Gray(order="fine-first", inverses="before", offset=77),),
        (Gray(inverses="at-end", negative=True, bits=11),),
        (Flat(kind="skip"), *LEVELS, Gray(inverses="none", negative=True)),
        (Phase(period=16, steps=4, sign=1, offset=37), Gray(stripe=16)),
        (Phase(period=16, steps=5, repeats=2), Gray(stripe=8, inverses="none")),
        (Phase(period=20, steps=4), Phase(period=21, steps=4)),
        tuple(Phase(periods=periods, steps=4) for periods in (25, 20, 16)),
        tuple(Phase(periods=periods, steps=3) for periods in (1, 4, 16)),
    ],
    ids=["reversed", "negative", "no inverses", "plain Gray", "complementary", "beat", "three beats", "ladder"],
)
def test_other_labs_sequences_decode(blocks):
    sequence = sequence_of(*blocks)
    assert error(decode(photograph(sequence, COLUMNS, ROWS), sequence).columns) < 0.06


@pytest.mark.parametrize("name", ["phase-both", "opencv-gray"])
@pytest.mark.parametrize("top", [255, 4095, 65535])
def test_both_axes_at_any_bit_depth(name, top):
    sequence = pattern_sequence(name, SIZE)
    decoded = decode(photograph(sequence, COLUMNS, ROWS, top=top), sequence)
    assert max(error(decoded.columns), error(decoded.rows, ROWS)) < 0.06


@pytest.mark.parametrize(("axis", "slant"), [("diagonal", 0.5), ("antidiagonal", -0.5)])
def test_ti_diagonals(axis, slant):
    alone, both = sequence_of(Gray(axis=axis)), sequence_of(Gray(axis=axis), Gray(axis="rows"))
    decoded = decode(photograph(alone, COLUMNS, ROWS, blur=0.8), alone)
    assert decoded.slant == slant
    assert error(decoded.columns, COLUMNS + slant * ROWS) < 0.1
    assert error(decode(photograph(both, COLUMNS, ROWS, blur=0.8), both).columns) < 0.1


@pytest.mark.parametrize("name", ["gray", "gray-rows"])
def test_wide_sharp_stripes_leave_no_staircase(name):
    sequence, (columns, rows) = pattern_sequence(name, SIZE), true_coordinates(zoom=7)
    frames = (20 + 0.7 * sequence.bitmaps()[:, np.rint(rows).astype(int), np.rint(columns).astype(int)]).astype(
        np.uint8
    )
    decoded, inner = decode(frames, sequence), np.s_[8:-8, 8:-8]
    found, truth = (decoded.columns, columns) if name == "gray" else (decoded.rows, rows)
    assert error(found[inner], truth[inner]) < 0.06


@pytest.mark.parametrize(("blur", "limit"), [(1.2, 0.08), (2.2, 0.15)])
def test_blur_that_fades_the_finest_planes(blur, limit):
    sequence = pattern_sequence("gray", SIZE)
    assert error(decode(photograph(sequence, COLUMNS, ROWS, blur=blur), sequence).columns) < limit


@pytest.mark.parametrize("name", ["phase", "gray", "slstudio-2x3", "ti-three-phase"])
@pytest.mark.parametrize("response", [{"gamma": 2.2}, {"gamma": 2.8}, {"camera_gamma": 0.45}], ids=str)
def test_a_non_linear_response_leaves_no_ripple(name, response):
    sequence = pattern_sequence(name, SIZE)
    assert error(decode(photograph(sequence, COLUMNS, ROWS, **response), sequence).columns) < 0.06


def test_a_known_response_corrects_a_scene_too_small_to_measure_it():
    sequence = pattern_sequence("ti-three-phase", SIZE)
    frames = photograph(sequence, COLUMNS, ROWS, gamma=2.2, blur=0.3)[:, :4, :20]
    assert error(decode(frames, sequence).columns, COLUMNS[:4, :20]) > 0.3
    assert error(decode(frames, sequence, np.linspace(0, 1, 64) ** 2.2).columns, COLUMNS[:4, :20]) < 0.1


@pytest.mark.parametrize("name", ["phase", "gray", "slstudio-gray", "ti-three-phase"])
def test_shadows_glare_and_mixed_pixels_are_rejected(name):
    sequence = pattern_sequence(name, SIZE)
    frames, behind = photograph(sequence, COLUMNS, ROWS), photograph(sequence, COLUMNS + 27, ROWS)
    frames[:, :10] = np.random.default_rng(0).integers(28, 33, frames[:, :10].shape)
    frames[:, 10:20] = np.minimum(frames[:, 10:20] * 30.0, 255)
    frames[:, 20:30] = 0.6 * frames[:, 20:30] + 0.4 * behind[:, 20:30]
    decoded = decode(frames, sequence)
    assert np.isnan(decoded.columns[:20]).all()
    assert np.isnan(decoded.columns[20:30]).mean() > 0.9
    assert ((decoded.confidence == 0) == np.isnan(decoded.columns)).all()
    assert error(decoded.columns[30:], COLUMNS[30:]) < 0.06


def test_colour_frames_decode_as_grey_ones_and_odd_stacks_are_refused():
    sequence = pattern_sequence("phase", SIZE)
    frames = photograph(sequence, COLUMNS, ROWS)
    colour = [np.dstack([frame] * 3) for frame in frames]
    assert np.array_equal(decode(colour, sequence).columns, decode(frames, sequence).columns, equal_nan=True)
    with pytest.raises(InputError, match="frame 17 differs in size"):
        decode([*frames[:-1], frames[-1, 1:]], sequence)
    with pytest.raises(InputError, match="8 or 16 bits"):
        decode(frames / 255, sequence)


def lenses(offset):
    camera = Camera("camera", (96, 64), [[900, 0, 50], [0, 905, 30], [0, 0, 1]], [-0.4, 0.3, 2e-3, -1e-3, 0])
    matrix, pose = [[1100, 0, 455], [0, 2200, 1139], [0, 0, 1]], look_at(offset, (0, 100, 500), (0, -1, 0))
    return camera, Camera("projector", (912, 1140), matrix, [0.12, -0.2, -3e-3, 2e-3, 0], pose)


def seen_by_opencv(camera, projector, depth):
    pixels = np.stack(np.meshgrid(*map(np.arange, camera.size)), axis=-1).reshape(-1, 1, 2).astype(float)
    rays = cv2.undistortPoints(pixels, camera.matrix, camera.distortion).reshape(-1, 2)
    points = np.column_stack([rays, np.ones(len(rays))]) * depth.reshape(-1, 1)
    pose = projector.camera_from_world
    found = cv2.projectPoints(
        points, cv2.Rodrigues(pose[:3, :3])[0], pose[:3, 3], projector.matrix, projector.distortion
    )
    return points.reshape(*depth.shape, 3), *found[0].reshape(*depth.shape, 2).astype(np.float32).transpose(
        2, 0, 1
    ).copy()


def decoded_as(columns, rows, slant=0.0):
    return Decoded(columns, rows, np.ones((64, 96), np.float32), None, None, slant)


@given(st.integers(0, 1000), st.sampled_from(["columns", "rows", "both", "diagonal"]))
def test_triangulation_inverts_opencvs_projection(seed, axes):
    rng = np.random.default_rng(seed)
    camera, projector = lenses((rng.uniform(100, 200), rng.uniform(60, 100), rng.uniform(-30, 30)))
    points, columns, rows = seen_by_opencv(camera, projector, rng.uniform(470, 530, camera.shape))
    forms = {"columns": (columns, None), "rows": (None, rows), "diagonal": (columns + rows / 2, None, 0.5)}
    triangulator = Triangulator(camera, projector)
    depth = triangulator.depth(decoded_as(*forms.get(axes, (columns, rows))))
    assert np.abs(triangulator.points(depth) - points).max() < 0.005


def test_the_wrong_axis_and_a_calibration_in_other_pixels_are_refused():
    camera, projector = lenses((200, 0, 0))
    _, columns, rows = seen_by_opencv(camera, projector, np.full(camera.shape, 500.0))
    with pytest.raises(InputError, match="code the other axis"):
        Triangulator(camera, projector).depth(decoded_as(None, rows))
    with pytest.raises(InputError, match="do not fit the calibration"):
        Triangulator(camera, projector.scaled(2)).depth(decoded_as(columns, rows))
