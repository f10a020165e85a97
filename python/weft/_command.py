"""Starts the `weft` command that the wheel holds."""
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    command = str(Path(__file__).with_name("bin") / "weft")
    os.execv(command, [command, *sys.argv[1:]])
