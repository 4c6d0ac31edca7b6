"""Calibrates a rig from its rig file alone, in two runs of the loop."""

from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import numpy as np

from jfm_calibration.first_fit import first_fit
from jfm_calibration.glove import RawGlove
from jfm_calibration.identify import identify
from jfm_calibration.probe import Probe
from jfm_calibration.survey import Survey
from jfm_rt.calibration import Calibration, TendonCalibration
from jfm_rt.errors import DeviceError
from jfm_rt.loop import FIRST_READ_TRIES, Outcome
from jfm_rt.offline import run_offline
from jfm_rt.policy import Policy
from jfm_rt.station import Station

Runner = Callable[[Station, Calibration, Policy], Outcome]


def in_process(station: Station, calibration: Calibration, policy: Policy) -> Outcome:
    return run_offline(station, calibration, policy)[0]


def calibrate(station: Station, *, run: Runner = in_process) -> Calibration:
    rig = station.rig
    provisional, raw = _as_it_stands(station)
    found = _result(run(station, provisional, Survey(raw)))
    if found.refusal:
        raise found.refusal
    trace = found.trace
    since_rest = slice(found.relaxed.start, None)
    glove = raw.with_hinges(
        raw.zeroed(trace.glove[found.relaxed]), trace.time[since_rest], trace.glove[since_rest]
    )
    joints = raw.joint_angles(glove, trace.glove)
    noise = float(np.sqrt(joints[found.relaxed].var(axis=0).mean()))
    glove = glove.model_copy(update={"noise_rad": noise, "delay_s": 0.03})
    rough = first_fit(rig, provisional.model_copy(update={"glove": glove}), found, joints)
    trace = _result(run(station, rough, Probe(rig, rough)))
    glove = raw.with_hinges(glove, trace.time, trace.glove)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    rough = rough.model_copy(update={"glove": glove, "created": created})
    return identify(rig, rough, trace, raw.joint_angles(glove, trace.glove))


def _as_it_stands(station: Station) -> tuple[Calibration, RawGlove]:
    """A calibration that takes the present pose for rest and the present servo angles for taut."""
    with closing(station.open_servos()) as bus, closing(station.open_glove()) as sensor:
        servos = next(filter(None, (bus.read() for _ in range(FIRST_READ_TRIES))), None)
        if servos is None:
            raise DeviceError(str(bus.diagnose()))
        raw, values = RawGlove(station.rig, sensor.kind), sensor.read().values
    raw.check(values)
    tendons = [
        TendonCalibration(name=tendon.name, id=tendon.id, direction=tendon.direction or 1, taut_rad=angle)
        for tendon, angle in zip(station.rig.tendons, servos.angle)
    ]
    glove = raw.zeroed(np.array([values]))
    return Calibration(joints=station.rig.joint_names, tendons=tendons, glove=glove), raw


def _result(outcome: Outcome) -> Any:
    if outcome.stop_reason != "finished":
        raise DeviceError(f"{outcome.alarm or 'Stopped.'} Nothing was saved.")
    return outcome.result
