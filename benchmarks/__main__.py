"""`python -m benchmarks [NAME...] [--full]`: run the speed benchmarks, each in a process of its own."""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

AREAS = {path.stem: path for path in sorted(Path(__file__).parent.glob("speed/*.py"))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(AREAS)}")
    parser.add_argument("--full", action="store_true", help="add the slow peers and the largest inputs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(AREAS):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}", flush=True)
    commands = [[sys.executable, "-m", f"benchmarks.speed.{name}"] for name in options.names or AREAS]
    sys.exit(max(subprocess.call(command + ["--full"] * options.full) for command in commands))


if __name__ == "__main__":
    main()
