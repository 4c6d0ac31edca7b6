"""The simulated finger as the paper measured its own: `python -m jfm_tools.paper_data OUT.h5 --seed N`."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import h5py
import typer

from jfm_calibration.excite.excitation import Excitation
from jfm_drivers.sim.station import open_station
from jfm_rt.cli import OverwriteOption, SeedOption, launch, make_app
from jfm_rt.files import check_output
from jfm_rt.recording.format import Recording, write_recording
from jfm_rt.session.offline import run_offline
from jfm_tools.importers.convert import convert, open_source
from jfm_tools.importers.source import ImportOptions

POSE_HZ, SERVO_HZ = 45, 55
LOOP_HZ = 495  # a multiple of both, so that each stream is a plain choice of rows and keeps its noise
SAMPLES = 10_000
# The paper aligns by nearest neighbour "to the target rate", and does not say which stream's that is.
Alignment = Literal["linear", "nearest-45", "nearest-55"]


def paper_recording(seed: int, *, samples: int = SAMPLES, align: Alignment = "linear") -> Recording:
    """The excitation of `jfm record --sim`, logged as two streams and aligned by the importer."""
    with open_station(None, hand=False, seed=seed, rate_hz=LOOP_HZ) as station:
        rig, calibration = station.rig, station.calibration()
        policy = Excitation(rig, calibration, duration=samples / POSE_HZ, seed=seed)
        _, rows, _ = run_offline(station, calibration, policy)
    streams = {"hand_pose/pose": POSE_HZ, "joint_states/position": SERVO_HZ, "command/position": SERVO_HZ}
    rows["command/trial"], streams["command/trial"] = rows["trial"], SERVO_HZ
    options = ImportOptions(
        trial="command/trial",
        servo_unit="rad",
        pose_unit="rad",
        servo_names=",".join(rig.tendon_names),
        pose_names=",".join(rig.pose_names),
        align="linear" if align == "linear" else "nearest",
        rate=SERVO_HZ if align == "nearest-55" else None,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"simulated-seed{seed}.h5")
        with h5py.File(path, "w") as file:
            for name, rate in streams.items():
                file[name] = rows[name][:: LOOP_HZ // rate]
            for group, rate in {name.split("/")[0]: rate for name, rate in streams.items()}.items():
                file[f"{group}/timestamp"] = rows["timestamp"][:: LOOP_HZ // rate]
        recording = convert(path, open_source(path, options), options)
    if align == "nearest-55":
        del recording.datasets["hand_pose/timestamp"]  # by which training would drop the repeated poses
    return recording


def command(
    out: Path,
    seed: SeedOption = 0,
    align: Annotated[
        Alignment, typer.Option(help="Interpolate the servos, or take the nearest samples at 45 or 55 Hz.")
    ] = "linear",
    overwrite: OverwriteOption = False,
) -> None:
    """Write 10,000 poses of the simulated finger at 45 Hz, with its servos at 55 Hz."""
    check_output(out, overwrite=overwrite)
    write_recording(out, paper_recording(seed, align=align))


if __name__ == "__main__":
    app = make_app()
    app.command()(command)
    launch(app)
