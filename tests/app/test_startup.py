"""The command as a process of its own: the cost of starting up, and its standard streams."""

import os
import subprocess
import sys

HEAVY = {"cv2", "matplotlib", "numba", "numpy", "open3d", "pydantic", "pypylon", "rich", "scipy", "torch"}


def test_help_imports_nothing_heavy():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from phytoscan.app.cli import main; main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert "reconstruct" in output
    assert not HEAVY & set(output.splitlines()[-1].split())


def test_a_reader_that_leaves_stops_nothing(tmp_path):
    (tmp_path / "a.txt").write_text("0 0 0\n" * 20 + "1 2 3\n")  # Its zeros are reported before it is written.
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "phytoscan.app", "convert", "a.txt", "b.txt"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "b.txt").read_text() == "//x y z\n1 2 3\n"
