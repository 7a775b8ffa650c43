"""A DLPC350 behind hidapi, written from the protocol and not from the driver. It refuses what the real one would."""

import struct
from collections import deque

import numpy as np

SHORTEST_US = [None, 235, 700, 1570, 1700, 2000, 2500, 4500, 8333]
PATTERNS_AN_IMAGE = [None, 26, 12, 8, 6, 4, 4, 3, 3]
SIZES = {0x1A29: 8, 0x1A31: 4, 0x1A1D: 3, 0x0B01: 3}
SEQUENCE_SETTINGS = (0x1A22, 0x1A23, 0x1A29, 0x1A31)


def amperes(current):
    """Of all three LEDs together, by the LightCrafter 4500's formulas."""
    red, green, blue = (255 - byte for byte in current)
    return (0.0175 * red + 0.4495) + (0.0181 * green + 0.3587) + (0.0160 * blue + 0.1529)


class Dlpc350Model:
    """Also the `hid` module. `refused` lists the commands refused, and `damage` what would have harmed a real unit."""

    def __init__(self, standby=False, video=(912, 1140, 6000), flash=(), echoes=True):
        self.video, self.flash, self.echoes = video, list(flash), echoes
        self.screen = lambda: np.zeros((1140, 912, 3), np.uint8)
        self.on_pattern = lambda picture: None
        self.opened, self.plugged, self.written, self.refused, self.damage = False, True, [], [], []
        self.replies, self._message = deque(), b""
        self.power_cycle()
        self.registers[0x0200] = bytes([standby])

    def power_cycle(self):
        self.registers = {0x0200: b"\0", 0x1A00: b"\2", 0x1008: b"\0", 0x1009: b"\0", 0x1A1B: b"\0", 0x1A22: b"\3"}
        self.registers |= {0x1A23: b"\1", 0x1A29: bytes(8), 0x1A31: bytes(4), 0x1A33: b"\0", 0x1A32: b"\0"}
        self.registers |= {0x1A24: b"\0", 0x1A1D: b"\0\xbb\xbb", 0x1A07: b"\x08", 0x0B01: b"\x97\x78\x7d"}
        self.mailboxes, self.valid, self.validation = {1: b"", 2: b""}, False, 0
        self._late, self._busy, self._locking, self._ignore_start = {}, 0, 3, True

    def enumerate(self, vendor, product):
        assert (vendor, product) == (0x0451, 0x6401)
        return [{"path": b"control" if n == 0 else b"other", "interface_number": n} for n in (1, 0) if self.plugged]

    def device(self):
        return self

    def open_path(self, path):
        assert path == b"control"
        self.opened = True

    def close(self):
        self.opened = False

    def __getitem__(self, code):
        return self.registers[code][0]

    def read(self, size, timeout_ms):
        assert size == 64 and timeout_ms > 0
        return list(self.replies.popleft()) if self.replies else []

    def write(self, report):
        if not (self.opened and self.plugged):
            return -1
        assert len(report) == 65 and report[0] == 0
        self.written.append(bytes(report[1:]))
        self._message += bytes(report[1:])
        flags, sequence, length, code = struct.unpack_from("<BBHH", self._message)
        assert length + 4 <= 512 and flags in (0x40, 0xC0)
        if len(self._message) >= 4 + length:
            payload, self._message = self._message[6 : 4 + length], b""
            waking = code == 0x0200 and flags == 0x40 and self[0x0200]
            data = self._read(code) if flags == 0xC0 else self._write(code, payload)
            self._check_current(self[0x1A1B] and self[0x1A24] == 2)
            self.refused += [code] * (data is None)
            head = struct.pack("<BBH", flags | 0x20 * (data is None), sequence * self.echoes, len(data or b""))
            self.replies += [] if waking else [(head + (data or b"")).ljust(64, b"\0")]
        return 65

    def _check_current(self, showing_white):
        if showing_white and self[0x1A07] and amperes(self.registers[0x0B01]) > 4.3:
            self.damage.append("more than 4.3 A through the LEDs")

    def hdmi_appears(self):
        """The board's own microcontroller changes to video."""
        self.registers |= {0x1A1B: b"\0", 0x1A24: b"\0", 0x1A00: b"\x08"}

    def _read(self, code):
        if code in self._late:
            polls, value = self._late.pop(code)
            if polls:
                self._late[code] = polls - 1, value
            else:
                self.registers[code] = value
        if code == 0x1A1A:
            self._busy -= 1
            self.valid = self._busy < 0 and not self.validation & 3
            return bytes([0x83 if self._busy >= 0 else self.validation])
        if code == 0x071C:
            self._locking -= 1
            locked = self.video and self[0x1A00] == 8 and not self[0x1A1B] and self._locking < 0
            width, height, refresh = self.video if locked else (0, 0, 0)
            return struct.pack("<BHH9xH12x", 2 if locked else 0, width, height, refresh)
        fixed = {0x1A0A: b"\1", 0x0205: struct.pack("<4I", 0x04010003, 0, 0, 0), 0x1A42: bytes([len(self.flash)])}
        return bytes([2 * (self[0x1A24] == 2)]) if code == 0x1A0C else fixed.get(code, self.registers.get(code))

    def _write(self, code, payload):
        if code == 0x3001 or code >> 8 == 0:
            self.damage.append("flash or bootloader command")
        if code not in (*self.registers, 0x1A34, 0x1A1A) or (code != 0x1A34 and len(payload) != SIZES.get(code, 1)):
            return None
        if self[0x0200] and code != 0x0200:
            return None
        if code in (*SEQUENCE_SETTINGS, 0x1A33, 0x1A32, 0x1A34, 0x1A1A):
            if not self[0x1A1B] or self[0x1A24] or (code in (0x1A32, 0x1A34)) > bool(self[0x1A33]):
                return None
            self.valid = False
        if code in SEQUENCE_SETTINGS:
            self.mailboxes = {1: b"", 2: b""}
        if code == 0x1A34:
            self.mailboxes[self[0x1A33]] = payload
        elif code == 0x1A1A:
            self.validation, self._busy = self._validate(), 3
        elif code == 0x1A24:
            return self._run(payload[0])
        elif code in (0x1A1B, 0x0200) and not (code == 0x0200 and payload[0]):
            if code == 0x1A1B and self[0x1A24]:
                return None
            self._late[code], self._ignore_start = (2, payload), True
        else:
            self.registers[code] = payload
        return b""

    def _entries(self):
        words = [int.from_bytes(self.mailboxes[2][at : at + 3], "little") for at in range(0, len(self.mailboxes[2]), 3)]
        return [(word & 3, word >> 2 & 63, word >> 8 & 15, word >> 16 & 1, word >> 18 & 1) for word in words]

    def _validate(self):
        exposure, period = struct.unpack("<II", self.registers[0x1A29])
        count, repeat, per_pulse, images = self.registers[0x1A31]
        entries, from_flash = self._entries(), self[0x1A22] == 3
        if self[0x1A33] or len(entries) != count + 1 or entries[0][0] == 3 or not entries[0][4]:
            return 2
        bad_number = any(number >= PATTERNS_AN_IMAGE[depth] for _, number, depth, _, _ in entries)
        bad_time = exposure > period or any(exposure < SHORTEST_US[entry[2]] for entry in entries)
        if from_flash:
            listed = self.mailboxes[1]
            bad_number |= not len(listed) == images + 1 == sum(entry[4] for entry in entries)
            bad_number |= max(listed, default=99) >= len(self.flash) or (not repeat and per_pulse != count)
            bad_time |= self[0x1A23] != 1 or (len(listed) > 2 and period < 200_000)
        else:
            bad_time |= self[0x1A23] != 0 or exposure != period or period * len(entries) > 1e8 / self.video[2]
        filled = [byte & 2 for byte in self.mailboxes[2][2::3]]
        unfilled = any(entry[0] in (1, 2) and not filled[at - 1] for at, entry in enumerate(entries))
        return bad_time | 2 * bad_number | 8 * unfilled | 16 * (0 < period - exposure <= 230)

    def _run(self, action):
        if action == 0:
            self._late |= {0x1A24: (1, b"\0")} if self[0x1A24] else {}
            self.valid = False
        elif not self.valid:
            return None
        elif self._ignore_start:
            self._ignore_start = False
        elif self.registers[0x1A31][1]:
            self.registers[0x1A24] = b"\2"
        else:
            self._check_current(True)
            for picture in self._pictures():
                self.on_pattern(picture)
        return b""

    def _pictures(self):
        listed = list(self.mailboxes[1])
        images = (self.flash[n] for n in (listed[::-1] if len(listed) == 2 else listed))
        for _, number, depth, invert, swap in self._entries():
            if swap:
                rgb = next(images) if self[0x1A22] == 3 else self.screen()
                planes = rgb[..., 1] | rgb[..., 0].astype(np.uint32) << 8 | rgb[..., 2].astype(np.uint32) << 16
            top = 2**depth - 1
            levels = (planes >> number * depth & top) * (255 // top) if number != 25 else planes * 0 + 255
            yield ((255 - levels if invert else levels) * (self[0x1A07] == 8)).astype(np.uint8)

    def light(self):
        """(1140, 912) uint8: what the mirrors give out between runs from flash."""
        if self[0x0200] or not self[0x1A07] or (self[0x1A1B] and self[0x1A24] != 2):
            return np.zeros((1140, 912), np.uint8)
        return next(self._pictures()) if self[0x1A1B] else np.full((1140, 912), 77, np.uint8)  # the desktop
