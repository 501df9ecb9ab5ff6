"""Soaks the C runtime: python -m tests.c.soak [SECONDS]. programs/soak.c has the checks."""

import argparse
import subprocess

from tests.c.toolchain import CONFIGURATIONS, HERE, ROOT, Build

SOURCE = HERE / "programs" / "soak.c"
MOST_LIVE_BLOCKS = 10_000_000

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600)
    seconds = parser.parse_args().seconds
    command = Build(ROOT / "build" / "soak", CONFIGURATIONS["plain"]).program(SOURCE)
    raise SystemExit(subprocess.call([*command, str(seconds), str(MOST_LIVE_BLOCKS)]) != 0)
