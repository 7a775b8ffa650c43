import cv2
import numpy as np
import pytest

from phytoscan.core.errors import InputError
from phytoscan.core.formats.video import count_frames, frame_rate, read_video, sharpest_frames


def write_video(path, frames):
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


@pytest.mark.parametrize("suffix", [".avi", ".mp4"])
def test_frames_come_in_order_as_rgb(tmp_path, suffix):
    frames = [np.full((48, 64, 3), (20 * number, 0, 250), np.uint8) for number in range(10)]
    path = write_video(tmp_path / f"a{suffix}", frames).rename(tmp_path / f"pot é %03d{suffix}")
    assert (count_frames(path), frame_rate(path)) == (10, 25)
    read = dict(read_video(path, step=4))
    assert list(read) == [0, 4, 8]
    assert all(np.abs(frame - frames[number].astype(int)).max() < 10 for number, frame in read.items())


def test_the_sharpest_frame_of_each_part_is_taken(tmp_path):
    sharp = np.dstack([(np.indices((48, 64)).sum(axis=0) // 6 % 2 * 255).astype(np.uint8)] * 3)
    frames = [sharp if number in (1, 7, 10) else cv2.blur(sharp, (5, 5)) for number in range(12)]
    assert [number for number, _ in sharpest_frames(write_video(tmp_path / "a.avi", frames), 3)] == [1, 7, 10]


def test_a_truncated_video_gives_one_message(tmp_path, capfd):
    path = write_video(tmp_path / "a.mp4", [np.zeros((48, 64, 3), np.uint8)] * 5)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"a\.mp4: not a readable video"):
        list(read_video(path))
    assert capfd.readouterr() == ("", "")
