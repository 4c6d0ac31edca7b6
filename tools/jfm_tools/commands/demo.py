"""`jfm demo`."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from jfm_rt import cli
from jfm_rt.errors import BadInput

TRACKING_S = 10


def command(
    out: Annotated[
        Path | None, typer.Option(help="A new folder for its files.", show_default="demo/DATE-TIME")
    ] = None,
    seconds: Annotated[float, typer.Option(min=20, max=3600, help="Of trials to record.")] = 240,
    steps: Annotated[int | None, typer.Option(min=1, help="Shorten the training.")] = None,
    seed: cli.SeedOption = 0,
) -> None:
    """Calibrate, record, train and track on the mock finger, with the commands that you would type."""
    from jfm_drivers.sim.rigs import stock_rig_path
    from jfm_rt.recording.format import read_recording
    from jfm_rt.session.summary import SETTLING_S
    from jfm_tools.reports.tracking import draw_tracking

    folder = out or Path("demo", time.strftime("%Y%m%d-%H%M%S"))
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise BadInput(
            f"Cannot make the folder {folder}: {error.strerror}. Name a new one with --out."
        ) from error
    (folder / "rig.toml").write_bytes(stock_rig_path().read_bytes())
    began = time.monotonic()

    def jfm(line: str) -> str:
        print(f"\n$ jfm {line}", flush=True)
        output = subprocess.PIPE if "--json" in line else None
        done = subprocess.run(
            [sys.executable, "-m", "jfm_tools", *line.split()], cwd=folder, stdout=output, text=True
        )
        if done.returncode:
            raise typer.Exit(done.returncode)
        return done.stdout

    rig = f"--rig rig.toml --seed {seed}"
    jfm(f"calibrate --sim {rig} --yes")
    jfm(f"record --sim {rig} --duration {seconds:g} --out trials.h5 --yes")
    jfm(f"train trials.h5 --out finger.onnx --seed {seed}" + (f" --steps {steps}" if steps else ""))
    run = json.loads(jfm(f"run --mock {rig} --duration {TRACKING_S} --record tracking.h5 --json"))
    if run["aligned_rms"] is None:
        raise typer.Exit(3)  # stopped before there was anything to show
    spread, worst = draw_tracking(read_recording(folder / "tracking.h5"), folder / "tracking.png")
    print(
        f"\nThe mock finger followed a target that moves {1000 * spread:.0f} mrad RMS, through the real "
        f"drivers\nat {run['rate_hz']:.1f} Hz, with {run['overruns']} overruns. Its error was "
        f"{1000 * run['aligned_rms']:.1f} mrad RMS after the first {SETTLING_S:g} s,\nand {1000 * worst:.0f} "
        f"mrad at worst in the whole run. All of it took {time.monotonic() - began:.0f} s.\n"
        f"Figure: {folder / 'tracking.png'}"
    )
