"""The rigs' reliability: the firmware in simavr, and simulated scans under random faults."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.timing import print_table
from tests.acquisition import avr_board
from tests.acquisition.campaign import campaign
from tests.acquisition.drivers.test_firmware import thousand_moves


def firmware(folder: Path) -> None:
    board = avr_board.AvrBoard(avr_board.build(folder))
    try:
        steps, timing = thousand_moves(board)
    finally:
        board.close()
    rows: list[list[object]] = [["Error of the table, steps", abs(steps - 1000 * 24 / 360 * 3200)]]
    for name, label in {"high": "STEP high", "low": "STEP low", "setup": "DIR set-up", "hold": "DIR hold"}.items():
        rows.append([f"Shortest {label}, microseconds", f"{timing[f'{name}_cycles'] / avr_board.CYCLES_PER_US:.1f}"])
    print_table("1,000 moves of 24 degrees, firmware in simavr", ["", "measured"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=200)
    scans = parser.parse_args().scans
    with tempfile.TemporaryDirectory() as folder:
        endings, struck = campaign(Path(folder, "scans"), range(scans))  # It raises on a mixed-up or lost capture.
        print_table(f"{scans} simulated scans: none mixed up, none lost", ["ending", "scans"], endings.most_common())
        print_table("Faults that struck", ["fault", "times"], struck.most_common())
        firmware(Path(folder, "firmware"))


if __name__ == "__main__":
    main()
