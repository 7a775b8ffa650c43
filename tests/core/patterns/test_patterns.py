import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.core.errors import InputError
from phytoscan.core.patterns.named import LAYOUTS, pattern_sequence, projector_size
from phytoscan.core.patterns.sequence import Gray, PatternSequence


def bits(planes):
    return "".join(str(level // 255) for level in planes)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_survives_json(name):
    sequence = pattern_sequence(name, (912, 1140), 0.5)
    assert PatternSequence.from_dict(json.loads(json.dumps(sequence.to_dict()))) == sequence
    assert sequence.bitmap(len(sequence) - 1).shape == (1140, 912)


def test_ti_gray_is_centred_as_in_the_sdk():
    assert bits(pattern_sequence("ti-gray").bitmaps()[::2, 0, 0]) == "0000100100"
    assert bits(pattern_sequence("ti-gray", frames=22).bitmaps()[::2, 0, 0]) == "00100100101"
    assert bits(pattern_sequence("ti-gray", frames=12).bitmaps()[:, 0, 0]) == "10" + "0000100100"


def test_ti_three_phase_is_a_sine_at_0_plus_120_and_minus_120_degrees():
    bitmaps, columns = pattern_sequence("ti-three-phase").bitmaps(), np.arange(912)
    assert len(bitmaps) == 3 + 18
    for bitmap, shift in zip(bitmaps, np.radians([0, 120, -120]), strict=False):
        assert np.abs(bitmap[7] - (127.5 + 127.5 * np.sin(2 * np.pi * columns / 16 + shift))).max() <= 0.5 + 1e-9
    assert bits(bitmaps[3::2, 0, 13]) == "000000101"


def test_opencv_order_is_columns_rows_white_black():
    bitmaps = pattern_sequence("opencv-gray", (1024, 768)).bitmaps()[:, 5, 600]
    assert bits(bitmaps[:20:2]) == f"{600 ^ 300:010b}"
    assert bits(bitmaps[20:40:2]) == f"{5 ^ 2:010b}"
    assert (bitmaps[:40:2] + bitmaps[1:40:2] == 255).all()
    assert bits(bitmaps[40:]) == "10"


def test_diamond_rows_show_the_sinusoid_half_a_column_on():
    bitmap = pattern_sequence("phase", row_shift=0.5).bitmap(2)
    assert np.abs(bitmap[1] - (127.5 + 127.5 * np.cos(2 * np.pi * (np.arange(912) + 0.5) / 16))).max() <= 0.5
    assert (bitmap[0] == bitmap[2]).all()
    assert (bitmap[0] != bitmap[1]).any()


@given(st.integers(2, 300), st.integers(1, 9), st.integers(0, 50))
def test_every_stripe_has_its_own_code_and_neighbours_differ_in_one_plane(width, stripe, offset):
    sequence = PatternSequence(size=(width, 2), blocks=(Gray(stripe=stripe, offset=offset),))
    planes, stripes = sequence.bitmaps()[::2, 0] > 0, (np.arange(width) + offset) // stripe
    assert ((planes[:, 1:] != planes[:, :-1]).sum(axis=0) == np.diff(stripes)).all()
    assert np.unique(planes, axis=1).shape[1] == len(set(stripes))


def test_a_file_gives_the_order_and_takes_the_projectors_size(tmp_path):
    path = tmp_path / "lab.toml"
    path.write_text(
        '[[blocks]]\nkind = "skip"\n[[blocks]]\nkind = "gray"\norder = "fine-first"\ninverses = "at-end"\nplanes = 2\n'
    )
    frames = pattern_sequence(path, (64, 48)).frames
    assert [(frame.step, frame.inverse) for frame in frames[1:]] == [(1, False), (0, False), (1, True), (0, True)]


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ('{kind = "white"}', "code the rows"),
        ('{kind = "gray", inverses = "none"}', "need a threshold"),
        ('{kind = "gray", bits = 3}', "needs 6 bits"),
        ('{kind = "gray", invert = true}', "invert: unknown key"),
        ('{kind = "phase", steps = 4, period = 16}', "cannot be unwrapped"),
        ('{kind = "phase", steps = 4}', "period or periods"),
        ('{kind = "phase", steps = 2, periods = 1}', "steps"),
        ('{kind = "phase", steps = 4, period = 8}, {kind = "gray", stripe = 16}', "wider than the period"),
        ('{kind = "phase", steps = 64, repeats = 32, periods = 1}', "at most 256 frames"),
    ],
)
def test_a_sequence_that_cannot_be_decoded_is_refused(tmp_path, blocks, cause):
    path = tmp_path / "lab.toml"
    path.write_text(f"size = [64, 48]\nblocks = [{blocks}]")
    with pytest.raises(InputError, match=rf"lab\.toml.*{cause}"):
        pattern_sequence(path)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="slstudio-gray"):
        pattern_sequence("slstudio-grey")
    with pytest.raises(InputError, match="stop1: found 7 frames, but slstudio-2x3 has 6 or 12"):
        pattern_sequence("slstudio-2x3", frames=7, found_in="stop1")
    with pytest.raises(InputError, match="format 2"):
        PatternSequence.from_dict({**pattern_sequence().to_dict(), "format": 2})
    with pytest.raises(InputError, match="WIDTHxHEIGHT"):
        projector_size("912")
    assert projector_size("912 X 1140") == (912, 1140)
