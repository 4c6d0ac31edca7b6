"""How long training takes beside an earlier commit's, on one recording that both can read."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from jfm_tools.bench.row import Row

COMMIT = "55992fe"
SOURCE_FOLDERS = (".", "drivers", "calibration", "training", "tools")
# Runs under either version. Imports are left out of the time; reading and export are in it.
TRAIN = """
import sys, time, torch
from pathlib import Path
from jfm_training.loading import load_data
from jfm_training.training import Settings, train
began = time.perf_counter()
train(load_data([Path("finger.h5")]), Path(sys.argv[1]), Settings(steps=int(sys.argv[2]) or None))
print(time.perf_counter() - began)
"""


def measure(*, quick: bool) -> list[Row]:
    seconds, steps = ("60", "200") if quick else ("240", "0")
    with TemporaryDirectory() as name:
        folder, source = Path(name), Path(name, "source")
        if not _check_out(source):
            print(f"Training is not timed: that needs git, and a checkout with {COMMIT}.", file=sys.stderr)
            return []
        earlier = {"PYTHONPATH": os.pathsep.join(str(source / each) for each in SOURCE_FOLDERS)}

        def python(environment: dict[str, str], *arguments: str) -> bytes:
            command = [sys.executable, *arguments]
            return subprocess.check_output(command, cwd=folder, env=os.environ | environment)

        python(earlier, "-m", "jfm_tools", "record", "--sim", "--duration", seconds, "--out", "finger.h5")
        peer = float(python(earlier, "-c", TRAIN, "earlier.onnx", steps))
        ours = float(python({}, "-c", TRAIN, "ours.onnx", steps))
    return [
        Row.ratio_of(
            f"Training on {seconds} s of recording", "s", ours, f"commit {COMMIT}", peer, at_most=0.5
        )
    ]


def _check_out(source: Path) -> bool:
    """Whether the earlier commit's files could be put there."""
    archive, root = source.with_suffix(".zip"), Path(__file__).parents[3]
    command = ["git", "-C", str(root), "archive", "--output", str(archive), COMMIT]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        return False
    shutil.unpack_archive(archive, source)
    return True
