"""A window that covers the projector's HDMI screen, pixel for pixel.

It lives in a process of its own, where it has the main thread that window systems ask for and keeps answering them
while the scan is busy. The process ends when its input closes, so it cannot outlive the scan.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np

from phytoscan.core.errors import DeviceError, PhytoscanError, import_extra

ANSWER_S = 30.0


class Screen:
    """Opens on the one screen of exactly `size` (columns, rows), or on screen `number` if several are."""

    def __init__(self, size: tuple[int, int], number: int | None = None) -> None:
        command = [sys.executable, "-P", "-m", __name__, *map(str, size), *([] if number is None else [str(number)])]
        self.size = size
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the scan, which then closes the window in good order.
        )
        try:
            self._exchange(b"")
        except BaseException:
            self.close()
            raise

    def show(self, bitmap: np.ndarray) -> None:
        """Put up a (rows, columns) uint8 picture, and return once the window system has it."""
        if bitmap.shape != self.size[::-1] or bitmap.dtype != np.uint8:
            raise DeviceError(f"projector: a picture of {bitmap.shape} {bitmap.dtype} does not fit its screen")
        self._exchange(bitmap.tobytes())

    def _exchange(self, data: bytes) -> None:
        assert self._process.stdin and self._process.stdout
        limit = threading.Timer(ANSWER_S, self._process.kill)
        limit.start()
        try:
            with suppress(OSError):
                self._process.stdin.write(data)
                self._process.stdin.flush()
            answer = self._process.stdout.readline().decode().strip()
        finally:
            limit.cancel()
        if answer != "ok":
            raise DeviceError(f"projector: {answer or 'its window was closed or stopped answering'}")

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()


def _choose(sizes: list[tuple[int, int]], size: tuple[int, int], number: int | None) -> int:
    fitting = [index for index, found in enumerate(sizes) if found == size and number in (None, index)]
    if len(fitting) != 1:
        screens = ", ".join(f"{index} is {width}x{height}" for index, (width, height) in enumerate(sizes))
        cure = "choose one with projector.screen" if fitting else "extend the desktop to it, unscaled and unrotated"
        raise DeviceError(f"exactly one screen must be {size[0]}x{size[1]}, but {screens}: {cure}")
    return fitting[0]


def _say(answer: object) -> None:
    sys.stdout.write(f"{answer}\n")
    sys.stdout.flush()


def _serve(size: tuple[int, int], number: int | None) -> None:
    os.environ |= {
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
        "SDL_VIDEO_MINIMIZE_ON_FOCUS_LOSS": "0",
        "SDL_VIDEO_ALLOW_SCREENSAVER": "0",
        "SDL_WINDOWS_DPI_AWARENESS": "permonitorv2",
    }
    pygame = import_extra("pygame", "projector")
    pygame.display.init()
    if pygame.display.get_driver() in ("dummy", "offscreen"):
        raise DeviceError("there is no desktop to open its window on; is DISPLAY set?")
    display = _choose(pygame.display.get_desktop_sizes(), size, number)
    window = pygame.display.set_mode(size, pygame.FULLSCREEN | pygame.NOFRAME, display=display)
    pygame.mouse.set_visible(False)
    pictures: SimpleQueue[bytes] = SimpleQueue()

    def receive() -> None:
        while len(data := sys.stdin.buffer.read(size[0] * size[1])) == size[0] * size[1]:
            pictures.put(data)
        pictures.put(b"")

    threading.Thread(target=receive, daemon=True).start()
    _say("ok")
    while True:
        pygame.event.clear()
        try:
            data = pictures.get(timeout=0.1)
        except Empty:
            pygame.display.flip()
            continue
        if not data:
            return
        if pygame.display.get_window_size() != size:
            raise DeviceError("its screen changed size")
        picture = pygame.image.frombuffer(data, size, "P")
        picture.set_palette([(level,) * 3 for level in range(256)])
        window.blit(picture, (0, 0))
        pygame.display.flip()
        _say("ok")


if __name__ == "__main__":
    width, height, *chosen = map(int, sys.argv[1:])
    try:
        _serve((width, height), chosen[0] if chosen else None)
    except (PhytoscanError, RuntimeError) as error:  # pygame's errors are RuntimeErrors
        _say(error)
