import threading
import time

import pytest

from phytoscan.acquisition.devices import PositionLostError, ScanStoppedError
from phytoscan.acquisition.drivers.controller import Controller
from phytoscan.acquisition.drivers.grbl import GrblTurntable
from phytoscan.acquisition.rig_file import ControllerSettings, TableDriveSettings
from phytoscan.core.errors import DeviceError


def table_on(board, reverse=False, **changes):
    settings = TableDriveSettings(steps_per_turn=3200, reverse=reverse)
    return GrblTurntable(ControllerSettings(**board.controller(**{"boot_s": 0.5, **changes})), settings)


@pytest.mark.parametrize(("steps_a_unit", "reports", "reverse"), [(250, 1, False), (8.889, 0, True), (1600, 1, False)])
def test_angles_are_right_whatever_grbl_calls_a_unit(grbl_board, steps_a_unit, reports, reverse):
    grbl_board.settings |= {100: steps_a_unit, 10: reports}
    with table_on(grbl_board, reverse) as table:
        for _ in range(2):  # The second zero is not GRBL's own.
            table.home()
            for move in range(1, 16):
                table.move_to(24 * move)
    assert grbl_board.steps == (-6400 if reverse else 6400)
    assert "" not in grbl_board.heard  # A line that ends in CR LF gets two answers.


def test_stored_settings_are_changed_only_on_request(grbl_board):
    grbl_board.settings[1] = 25
    with pytest.raises(DeviceError, match=r"needs \$1=255 to hold the table"):
        table_on(grbl_board).connect()
    assert grbl_board.settings[1] == 25
    with table_on(grbl_board, write_settings=True):
        assert grbl_board.settings[1] == 255


def test_a_reset_and_a_garbled_number_lose_the_position(grbl_board):
    with table_on(grbl_board) as table:
        table.home()
        grbl_board.power_cycle()
        with pytest.raises(PositionLostError, match="was reset"):
            table.angle()
        table.home()
        grbl_board.mangle = lambda line: line.replace("X0.8", "X0.9")
        with pytest.raises(PositionLostError, match="did not arrive"):
            table.move_to(24)
        with pytest.raises(PositionLostError):
            table.angle()


def test_a_stop_brakes_before_it_clears_the_queue(grbl_board):
    def stop():
        while not grbl_board.steps:
            time.sleep(0.005)
        table.halt()

    grbl_board.queries_a_move = 10**9
    with table_on(grbl_board) as table:
        table.home()
        threading.Thread(target=stop).start()
        with pytest.raises(ScanStoppedError):
            table.move_to(90)
        assert (grbl_board.state, grbl_board.alarms) == ("Idle", 0)
        assert "!" in grbl_board.heard


def test_the_wrong_driver_is_pointed_out(grbl_board):
    controller = Controller(ControllerSettings(driver="firmware", port=grbl_board.port, boot_s=60))
    opened = controller._open_port
    controller._open_port = lambda: (opened(), grbl_board.power_cycle())[0]
    with pytest.raises(DeviceError, match="it runs GRBL"):
        controller.connect()
