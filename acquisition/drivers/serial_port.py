"""A serial port that is read a line at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from phytoscan.core.errors import DeviceError

MAX_LINE = 1024


class Port(Protocol):
    def send(self, data: bytes) -> None: ...

    def receive(self, seconds: float) -> bytes | None:
        """The next line that is not blank, without its ending, or None if none comes in time."""

    def close(self) -> None: ...


class SerialPort:
    """A `Port` through pyserial. It is locked, so that a second program cannot reset the board under a scan."""

    def __init__(self, device: str, baud: int) -> None:
        import serial

        self._device, self._unread = device, b""
        with self._failing("cannot be opened"):
            self._serial = serial.Serial(device, baud, timeout=0.02, write_timeout=2, exclusive=True)

    @contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            hints = {
                2: "there is no such port",
                11: "another program is using it",
                13: "permission denied; on Linux, join the group dialout",
            }
            cause = hints.get(getattr(error, "errno", 0), error)
            raise DeviceError(f"controller on {self._device}: {what}: {cause}") from error

    def send(self, data: bytes) -> None:
        with self._failing("was lost"):
            self._serial.write(data)

    def receive(self, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while b"\n" not in self._unread:
            late = time.monotonic() > deadline  # Look once more, in case it was this thread that was held up.
            with self._failing("was lost"):
                self._unread += self._serial.read(max(not late, self._serial.in_waiting))
            self._unread = self._unread.lstrip()
            if b"\n" not in self._unread:
                self._unread = self._unread[-MAX_LINE:]
                if late:
                    return None
        line, rest = self._unread.split(b"\n", 1)
        self._unread = rest.lstrip()
        return line.strip()

    def close(self) -> None:
        self._serial.close()
