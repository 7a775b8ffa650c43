import os
import shutil
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from phytoscan.acquisition.drivers import basler, grbl
from tests.acquisition import avr_board
from tests.acquisition.dlpc350_model import Dlpc350Model
from tests.acquisition.fake_grbl import FakeGrbl


@pytest.fixture(autouse=True)
def no_real_devices(monkeypatch):
    """A search on pylon's GigE layer broadcasts, so no test can even name that layer. Nor can one reach real USB."""
    monkeypatch.setattr(basler, "LAYERS", {"emulator": "BaslerCamEmu", "gige": "NoSuchLayer", "usb": "NoSuchLayer"})
    monkeypatch.setitem(sys.modules, "hid", None)


@pytest.fixture(scope="session")
def firmware(tmp_path_factory):
    if missing := avr_board.missing_tools():
        pytest.skip(f"needs {missing[0]}: apt install make gcc gcc-avr avr-libc libsimavr-dev libelf-dev")
    return avr_board.build(tmp_path_factory.mktemp("firmware"))


@pytest.fixture
def board(firmware):
    running = avr_board.AvrBoard(firmware)
    yield running
    running.close()


@pytest.fixture
def grbl_board(monkeypatch):
    monkeypatch.setattr(grbl, "POLL_S", 0.002)
    running = FakeGrbl()
    yield running
    running.close()


@pytest.fixture
def chip(monkeypatch, no_real_devices):
    model = Dlpc350Model()
    monkeypatch.setitem(sys.modules, "hid", model)
    yield model
    assert not model.damage


@pytest.fixture(scope="session")
def x_server(tmp_path_factory):
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb: apt install xvfb")
    pytest.importorskip("pygame")
    folder, (ready, told) = tmp_path_factory.mktemp("xvfb"), os.pipe()
    options = ["-displayfd", str(told), "-screen", "0", "912x1140x24", "-fbdir", folder, "-nolisten", "tcp", "-noreset"]
    server = subprocess.Popen(["Xvfb", *options], pass_fds=[told], stderr=subprocess.DEVNULL)
    os.close(told)
    with os.fdopen(ready) as pipe:
        display = f":{int(pipe.readline())}"

    def pixels():
        """(1140, 912, 3) RGB, from the server's own frame buffer, which is an XWD file."""
        data = (folder / "Xvfb_screen0").read_bytes()
        header = struct.unpack_from(">25I", data)
        return np.frombuffer(data, np.uint8, 1140 * 912 * 4, header[0] + 12 * header[19]).reshape(1140, 912, 4)[
            ..., 2::-1
        ]

    yield SimpleNamespace(display=display, pixels=pixels)
    server.terminate()
    server.wait()


@pytest.fixture
def desktop(x_server, monkeypatch):
    monkeypatch.setenv("DISPLAY", x_server.display)
    monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
    return x_server
