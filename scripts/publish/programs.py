"""Runs the programs that do the work, and turns their failures into one error."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class PublishError(Exception):
    """Publishing cannot go on. The message is the cause."""


def output_of(*command: str | Path, stdin: str = "") -> str:
    """Run a program in the checkout, and return what it prints. If it fails, its complaint is the error."""
    done = subprocess.run(command, cwd=ROOT, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise PublishError(done.stderr.strip() or f"{command[0]} exited with {done.returncode}")
    return done.stdout.strip()


def succeeds_aloud(*command: str | Path) -> bool:
    """Run a program that takes long, and let the user watch it."""
    return subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode == 0


def announce(step: str) -> None:
    print(f"==> {step}", file=sys.stderr, flush=True)
