import numpy as np
import pytest

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.patterns.check import check_frames, find_bad_frame
from phytoscan.core.patterns.named import pattern_sequence
from tests.pattern_stacks import SIZE, photograph, true_coordinates

NAMES = ["phase", "gray-both", "opencv-gray", "slstudio-gray", "slstudio-2x3", "ti-gray", "ti-three-phase"]


def blamed(frames, index, replacement, sequence):
    fault = find_bad_frame([*frames[:index], replacement, *frames[index + 1 :]], sequence)
    return () if fault is None else (fault.index, *fault.others)


@pytest.mark.parametrize("gamma", [1.0, 2.2])
@pytest.mark.parametrize("name", NAMES)
def test_any_black_or_late_frame_is_named(name, gamma):
    sequence = pattern_sequence(name, SIZE)
    frames, again = (photograph(sequence, *true_coordinates(), gamma, seed=seed) for seed in (0, 1))
    assert find_bad_frame(frames, sequence) is None
    for index in range(len(frames)):
        if index != sequence.find("black"):
            assert index in blamed(frames, index, np.zeros_like(frames[0]), sequence), "black"
        assert index in blamed(frames, index, again[index - 1], sequence), "late"


def test_a_frame_caught_halfway_and_a_repeat_of_an_earlier_one_are_named():
    sequence = pattern_sequence("phase", SIZE)
    frames = photograph(sequence, *true_coordinates())
    for index in (4, 12):
        assert index in blamed(frames, index, frames[index] // 2 + frames[index - 1] // 2, sequence)
        assert index in blamed(frames, index, frames[index - 2], sequence)


@pytest.mark.parametrize("name", NAMES)
def test_sound_stacks_of_awkward_scenes_pass(name):
    sequence, (columns, rows) = pattern_sequence(name, SIZE), true_coordinates()
    sound = photograph(sequence, columns, rows)
    for left, width in [(10, 3), (40, 8), (80, 5), (84, 14), (120, 30)]:
        stem = np.full_like(sound, 3)
        stem[..., left : left + width] = sound[..., left : left + width]
        assert find_bad_frame(stem, sequence) is None, (left, width)
    for optics in ({"blur": 2.5}, {"white": 420}, {"camera_gamma": 0.45}, {"noise": 4, "white": 90}, {"white": 0}):
        assert find_bad_frame(photograph(sequence, columns, rows, **optics), sequence) is None, optics


def test_a_noisy_picture_of_nothing_passes():
    sequence = pattern_sequence("phase", SIZE)
    noise = np.random.default_rng(0).normal(2600, 200, (len(sequence), 120, 160))
    assert find_bad_frame(noise.astype(np.uint16), sequence) is None


def test_the_message_names_the_file_the_pattern_and_the_cause():
    sequence = pattern_sequence("phase", SIZE)
    frames = photograph(sequence, *true_coordinates())
    frames[5] = frames[4]
    with pytest.raises(InputError, match=r"f5\.png: frame 5, phase step 3 of the columns, repeats the frame before"):
        check_frames(frames, sequence, [f"f{index}.png" for index in range(len(frames))])
    with pytest.raises(InputError, match="found 3 frames"):
        check_frames(frames[:3], sequence)


@pytest.mark.parametrize(("folder", "name"), [("skull_gray", "slstudio-gray"), ("skull_2x3", "slstudio-2x3")])
def test_real_stacks_pass_until_a_frame_is_late(real_data, folder, name):
    frames = [read_image(path) for path in list_files(real_data("sl-slstudio") / folder, IMAGE_SUFFIXES)]
    sequence = pattern_sequence(name)
    assert find_bad_frame(frames, sequence) is None
    for index in range(1, len(frames)):
        assert blamed(frames, index, frames[index - 1], sequence)[0] == index
