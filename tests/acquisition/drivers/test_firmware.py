"""The pyserial driver against the compiled firmware in simavr. Times are the chip's cycles, never the wall's."""

import random
import signal
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.acquisition.devices import PositionLostError, ScanStoppedError
from phytoscan.acquisition.drivers import controller as protocol
from phytoscan.acquisition.drivers.controller import Controller, seal, unseal
from phytoscan.acquisition.drivers.serial_port import SerialPort
from phytoscan.acquisition.drivers.steppers import StepperConveyor, StepperTurntable
from phytoscan.acquisition.rig_file import ControllerSettings, ConveyorSettings, TableDriveSettings
from phytoscan.core.errors import DeviceError, InputError
from tests.acquisition.avr_board import CYCLES_PER_US

HZ = CYCLES_PER_US * 1e6


def table_on(board, controller=None, **settings):
    settings = {"steps_per_turn": 3200, "speed": 360, "acceleration": 3600, **settings}
    return StepperTurntable(
        controller or Controller(ControllerSettings(**board.controller())), TableDriveSettings(**settings)
    )


def belt_on(board, **settings):
    settings = {"steps_per_mm": 10, "speed": 200, "acceleration": 2000, "overrun": 40, "reach": 600, **settings}
    return StepperConveyor(Controller(ControllerSettings(**board.controller())), ConveyorSettings(**settings))


@pytest.fixture
def say(board):
    """Send one line as it stands, and return the words of the reply."""
    port = SerialPort(board.port, 115_200)
    assert unseal(port.receive(60)) == ["0", "BOOT", "phytoscan", "1"]

    def exchange(line):
        port.send((seal(line) if isinstance(line, str) else line) + b"\n")
        return " ".join(unseal(port.receive(60)))

    yield exchange
    port.close()


def test_the_checksum_is_crc16_ccitt_false():
    assert seal("123456789") == b"123456789*29B1"


@given(st.integers(0, 10**6), st.data())
def test_no_changed_byte_gets_past_the_checksum(steps, data):
    line = bytearray(seal(f"7 MOVE {steps} 800 400"))
    line[data.draw(st.integers(0, len(line) - 1))] ^= data.draw(st.integers(1, 255))
    assert unseal(bytes(line)) is None


def thousand_moves(board):
    """Where the pulses put the table after 1,000 moves of 24 degrees, and the analyser's report."""
    with mock.patch.object(protocol, "POLL_S", 0.001), table_on(board, speed=900, acceleration=90_000) as table:
        table.home()
        for move in range(1, 1001):
            table.move_to(24 * move)
        steps = board.tell()["table"]
        table.move_to(23_000)  # A reversal, for the timing of DIR.
    return steps, board.tell()


def test_a_thousand_moves_end_within_a_step_and_suit_both_driver_chips(board):
    steps, timing = thousand_moves(board)
    assert abs(steps - 1000 * 24 / 360 * 3200) < 1
    assert timing["pulses_unpowered"] == 0
    # The DRV8825's limits, which are the stricter: the A4988's are 1 and 0.2 microseconds.
    assert 1.9 <= timing["high_cycles"] / CYCLES_PER_US < 10
    assert 1.9 <= timing["low_cycles"] / CYCLES_PER_US < 200
    assert 0.65 <= timing["setup_cycles"] / CYCLES_PER_US < 1e4
    assert 0.65 <= timing["hold_cycles"] / CYCLES_PER_US < 1e7


@pytest.mark.parametrize(
    ("steps", "speed", "acceleration"), [(3000, 2000, 4000), (300, 8000, 4000), (9000, 8000, 20000)]
)
def test_a_move_follows_a_trapezoid(board, say, steps, speed, acceleration):
    say("1 HELLO 60000 0")
    assert say(f"2 MOVE {steps} {speed} {acceleration}") == "2 OK"
    board.at_rest()
    speeds = HZ / np.diff(board.tell("trace")["steps"])
    done = np.arange(1, steps)
    ideal = np.minimum(speed, np.sqrt(2 * acceleration * np.minimum(done, steps - done)))
    inner = slice(10, -10)
    assert len(speeds) == steps - 1
    assert np.abs(speeds[inner] / ideal[inner] - 1).max() < 0.08
    assert max(speeds[0], speeds[-1]) < 1.3 * ideal[0]


def test_a_resent_command_never_moves_twice(board, say):
    board.tell("plants 1000 100 500 9")
    say("1 HELLO 60000 0")
    for _ in range(3):
        assert say("2 FEED 5000 4000 100000 20 200") == "2 OK"
        assert board.at_rest()["belt"] == 100 + 200
    for _ in range(3):
        assert say("3 TRIGGER 200") == "3 OK"
    report = board.tell()
    assert report["triggers"] == 1
    assert 200 <= report["trigger_cycles"] / CYCLES_PER_US < 220


def test_bad_lines_are_refused_and_move_nothing(board, say):
    assert say("1 MOVE 100 800 800") == "1 ERR RESET"
    assert say("2 HELLO 60000 0") == "2 OK phytoscan 1"
    assert say(seal("3 MOVE 100 800 800").replace(b"100", b"900")) == "0 ERR CHECKSUM"
    assert say(b"x" * 300) == say(b"\xff\x00*") == "0 ERR CHECKSUM"
    assert say("0 STOP") == say("70000 STOP") == say("STOP now") == "0 ERR NUMBER"
    refusals = {
        "SPIN": "COMMAND",
        "MOVE 100 800": "ARGUMENTS",
        "MOVE 1e3 800 800": "ARGUMENTS",
        "FEED 1 2 3 4 5 6": "ARGUMENTS",
        "MOVE 100 9000 800": "RANGE",
        "MOVE 100 800 0": "RANGE",
        "MOVE 99999999999 800 800": "RANGE",
        "TRIGGER 0": "RANGE",
    }
    for number, (command, cause) in enumerate(refusals.items(), 4):
        assert say(f"{number} {command}") == f"{number} ERR {cause}"
    assert board.at_rest()["table_pulses"] == 0
    say("20 MOVE 1000000 100 100")
    assert say("21 MOVE 0 100 100") == "21 ERR BUSY"


def test_silence_ramps_the_motor_down_and_puts_the_light_out(board, say):
    say("1 HELLO 15000 0")
    say("2 LIGHT 1")
    assert board.tell()["light"]
    say("3 MOVE 1000000 1000 4000")
    report = board.at_rest()
    steps = np.array(board.tell("trace")["steps"])
    assert not report["light"]
    assert (steps[-1] - steps[0]) / HZ == pytest.approx(15 + 0.25, abs=0.06)
    assert HZ / (steps[-1] - steps[-2]) < 100
    assert say("6 STATUS").split()[2:4] == ["SILENT", str(report["table"])]


class NoisyPort(SerialPort):
    """Spoils a line in five, each way: a flipped bit, a lost end, or noise with a newline in it."""

    rng = random.Random(3)

    def _spoil(self, line):
        at, roll = self.rng.randrange(len(line) - 1), self.rng.random()
        flipped = line[:at] + bytes([line[at] ^ 4]) + line[at + 1 :]
        return flipped if roll < 0.1 else line[:at] + b"\xf0\n" + line[at:] if roll < 0.2 else line

    def send(self, data):
        super().send(self._spoil(data))

    def receive(self, seconds):
        line = super().receive(seconds)
        return line and (line if b"BOOT" in line else self._spoil(line))


def test_a_noisy_wire_changes_nothing(board, monkeypatch):
    monkeypatch.setattr(protocol, "ATTEMPTS", 40)
    controller = Controller(ControllerSettings(**board.controller()), lambda: NoisyPort(board.port, 115_200))
    with table_on(board, controller) as table:
        table.home()
        for move in range(1, 31):
            table.move_to(24 * move)
            controller.trigger()
    report = board.tell()
    assert (report["table"], report["table_pulses"], report["triggers"]) == (6400, 6400, 30)
    assert controller.resent > 10


@pytest.mark.parametrize("start", [700, -20])
@pytest.mark.parametrize("reverse", [False, True])
def test_homing_finds_the_same_zero_from_on_or_off_the_switch(board, start, reverse):
    board.tell(f"home 3200 {start} 60")
    edge, sign = (start + 59, -1) if reverse else (start, 1)
    with table_on(board, home_switch=True, home_offset=45, reverse=reverse) as table:
        for _ in range(2):
            table.home()
            assert (board.tell()["table"] - edge - sign * 400 + 2) % 3200 <= 4
            table.move_to(100)


def test_a_dead_home_switch_is_named(board):
    with table_on(board, home_switch=True) as table, pytest.raises(DeviceError, match="home switch"):
        table.home()


def test_the_belt_stops_each_pot_in_the_same_place_and_says_when_none_is_left(board):
    board.tell("plants 3000 500 900 3")
    with belt_on(board) as belt:
        for pot in range(3):
            belt.advance()
            assert board.tell()["belt"] - 3000 * pot == 500 + 400
            if pot == 1:
                belt.dismiss()
        with pytest.raises(DeviceError, match="no plant came within 600 mm"):
            belt.advance()


def test_a_pot_just_before_the_sensor_is_not_skipped(board):
    board.tell("plants 3000 5 900 3")
    with belt_on(board) as belt:
        belt.advance()
    assert board.tell()["belt"] < 900


def test_a_leaf_in_the_beam_is_not_taken_for_a_pot(board):
    board.tell("plants 3000 500 30 3")
    with belt_on(board) as belt, pytest.raises(PositionLostError, match="a leaf tripped it"):
        belt.advance()


def test_a_belt_stopped_between_two_pots_does_not_guess(board):
    board.tell("plants 900000 -10 800000 3")
    with belt_on(board, reach=90_000) as belt:
        belt.advance()
        threading.Thread(target=lambda: (board.until(lambda report: report["belt"] > 50), belt.halt())).start()
        with pytest.raises(ScanStoppedError):
            belt.advance()
        belt.resume()
        with pytest.raises(PositionLostError, match="not known which"):
            belt.advance()


def test_a_reset_is_noticed_and_the_table_must_be_homed_again(board):
    with table_on(board) as table:
        table.home()
        table.move_to(0)  # where a reset leaves the count unchanged
        board.tell("reset")
        board.at_rest()
        with pytest.raises(PositionLostError, match="reset"):
            table.angle()
        table.resume()
        with pytest.raises(PositionLostError, match="homed"):
            table.move_to(24)
        table.home()
        table.move_to(90)
    assert board.tell()["table"] == 800


@pytest.mark.parametrize("how", ["halt", "button"])
def test_a_stop_from_elsewhere_ends_a_move(board, how):
    def stop():
        board.until(lambda report: report["table"] > 100)
        table.halt() if how == "halt" else board.tell("button 1")

    with table_on(board) as table:
        table.home()
        threading.Thread(target=stop).start()
        with pytest.raises(ScanStoppedError if how == "halt" else DeviceError, match="stop"):
            table.move_to(1e7)
        assert board.at_rest()["table"] < 1e7
    assert not board.tell()["powered"]


def test_a_short_press_of_the_button_between_moves_ends_the_scan(board):
    with table_on(board) as table:
        table.home()
        board.tell("button 1")
        board.at_rest()
        board.tell("button 0")
        with pytest.raises(DeviceError, match="stop button was pressed"):
            table.move_to(90)
        table.resume()
        table.home()
        table.move_to(45)
    assert board.tell()["table"] == 400


def test_spikes_on_the_buttons_wire_are_ignored_and_a_press_of_40_ms_is_not(board):
    with table_on(board) as table:
        table.home()
        for _ in range(3):
            board.tell("press 15")
            board.at_rest()
        table.move_to(45)
        board.tell("press 40")
        board.at_rest()
        with pytest.raises(DeviceError, match="stop button was pressed"):
            table.move_to(90)


HOST = """
import sys
from phytoscan.acquisition.drivers.controller import Controller
from phytoscan.acquisition.rig_file import ControllerSettings
from phytoscan.app.commands.capturing import signals_as_interrupt
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
settings = ControllerSettings(driver="firmware", port=sys.argv[1], silence_s=float(sys.argv[2]), reply_s=5, boot_s=30)
with signals_as_interrupt(), Controller(settings) as controller:
    controller.switch(True)
    controller.run(1e6, "MOVE", 10**8, 1000, 8000)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_rig_stops_however_the_host_ends(board, number):
    board.tell("fast 0")
    host = subprocess.Popen([sys.executable, "-c", HOST, board.port, "20"], stderr=subprocess.DEVNULL)
    board.until(lambda report: report["table"] > 100 and report["light"])
    host.send_signal(number)
    host.wait(120)
    if number != signal.SIGKILL:
        assert not board.tell()["powered"]
    board.tell("fast 1")
    assert not board.at_rest()["light"]


def test_the_heartbeat_keeps_the_light_on(board):
    with Controller(ControllerSettings(**board.controller(silence_s=3))) as controller:
        controller.switch(True)
        since = board.tell()["ms"]
        assert board.until(lambda report: report["ms"] > since + 3500)["light"]


def test_a_port_that_is_absent_taken_or_pulled_is_named(board, tmp_path):
    with pytest.raises(DeviceError, match=r"ttyX: cannot be opened: there is no such port"):
        Controller(ControllerSettings(driver="firmware", port=str(tmp_path / "ttyX"))).connect()
    settings = ControllerSettings(**board.controller())
    controller = Controller(settings)
    controller.connect()
    with pytest.raises(DeviceError, match="another program"):
        Controller(settings).connect()
    board.close()
    with pytest.raises(DeviceError, match=f"{board.port}: was lost"):
        controller.switch(True)
    with pytest.raises(DeviceError, match="was lost"):
        controller.close()
    assert not controller.connected


def test_speeds_that_the_firmware_cannot_make_are_refused_before_connecting(board):
    with pytest.raises(InputError, match=r"turntable.speed .* choose 3.6 to 900"):
        table_on(board, speed=2000)
    with pytest.raises(InputError, match="needs 100 mm to stop"):
        belt_on(board, acceleration=200)
