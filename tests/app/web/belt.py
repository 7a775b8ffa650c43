"""A simulated booth whose pictures tell which pot stood in it, and an operator's hands."""

import threading
import time
from dataclasses import replace

import numpy as np

from phytoscan.acquisition.opening import open_rig
from phytoscan.app.batch.runner import Runner
from phytoscan.core.capture import read_capture

PHASES = ("feeding", "settling", "photographed", "leaving", "left")


def until(condition, page=None):
    """Wait for what another thread does. A page is given time to run its handlers."""
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        page.wait_for_timeout(20) if page else time.sleep(0.003)
    return found


def read(page, text, ending=("Enter",)):
    """What a barcode reader does: type, wherever the focus is."""
    page.keyboard.type(text)
    for key in ending:
        page.keyboard.press(key)


def skip_processing(monkeypatch):
    monkeypatch.setattr(Runner, "update", lambda runner, captures: [])


class Belt:
    """`pots` holds the true id of every pot in the order of the belt. The station never sees it.

    While `pause_at` names a phase, a scan waits there, with `paused` set, until that changes or the rig is halted.
    """

    def __init__(self, monkeypatch, **simulation):
        self.rig = rig = open_rig("booth-sim", simulation={"scale": 0.02, **simulation})
        self.scene, self.pots, self.serials = rig.scene, [], []
        self.pause_at, self.paused = None, threading.Event()
        # Two cameras show all that fifteen would, with fewer files.
        rig.calibration = replace(rig.calibration, cameras=rig.calibration.cameras[:2])
        rig.cameras.names = rig.cameras.names[:2]
        waiting = property(lambda _: len(self.waiting), lambda *_: None)
        monkeypatch.setattr(type(rig.scene), "pots_waiting", waiting, raising=False)
        monkeypatch.setattr(rig.scene, "photograph", self._photograph)
        self._pause_around(monkeypatch, rig.conveyor, "advance", "feeding", "settling")
        self._pause_around(monkeypatch, rig, "go_dark", "photographed", None)
        self._pause_around(monkeypatch, rig.conveyor, "dismiss", "leaving", "left")

    def _photograph(self, colour=True):
        serial = self.serials.index(self.in_booth)
        pixel = np.uint8([serial // 256, serial % 256, 0])
        return [np.tile(pixel, (*camera.shape, 1)) for camera in self.scene.truth.cameras]

    def _pause_around(self, monkeypatch, owner, name, before, after):
        step = getattr(owner, name)

        def paused_step():
            self._pause(before)
            step()
            self._pause(after)

        monkeypatch.setattr(owner, name, paused_step)

    def _pause(self, phase):
        try:
            while phase and self.pause_at == phase and not self.rig.cameras.halted.wait(0.003):
                self.paused.set()
        finally:
            self.paused.clear()

    @property
    def in_booth(self):
        return self.pots[self.scene.pot] if self.scene.pot_at_sensor else None

    @property
    def waiting(self):
        return self.pots[self.scene.pot + 1 :]

    def load(self, *plants):
        self.serials += [plant for plant in plants if plant not in self.serials]
        self.pots += plants

    def take_off(self, plant):
        if plant == self.in_booth:
            self.scene.pot_at_sensor = False
        elif plant in self.waiting:
            del self.pots[self.pots.index(plant, self.scene.pot + 1)]

    def put_in_booth(self, plant):
        self.take_off(plant)
        self.pots.insert(self.scene.pot + 1, plant)
        self.scene.pot, self.scene.pot_at_sensor = self.scene.pot + 1, True

    def saved(self, folder):
        """For each capture in a folder, the id that it is saved under and the pot that it shows."""
        found = []
        for manifest in folder.glob("[!.]*/capture.json"):
            capture = read_capture(manifest)
            high, low, _ = capture.load(capture.select("colour")[0])[0, 0].tolist()
            found.append((capture.plant, self.serials[256 * high + low]))
        return sorted(found)
