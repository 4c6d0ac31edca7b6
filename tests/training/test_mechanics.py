"""Learning the mechanics of a calibrated finger, and tracing their equations."""

import subprocess
import sys

import numpy as np
import pytest

from jfm_calibration.excite.excitation import Excitation
from jfm_drivers.sim.station import simulate
from jfm_rt import BadInput
from jfm_rt.control.tracking import Tracking
from jfm_rt.field.mechanics import Finger, Mechanics
from jfm_rt.field.model import Field
from jfm_rt.field.network import BoundNetwork, Network
from jfm_rt.recording.format import write_recording
from jfm_rt.recording.schema import Recording, RecordingInfo
from jfm_rt.session.offline import run_offline
from jfm_rt.targets.demos import named_target
from jfm_training.evaluation import evaluate
from jfm_training.loading import load_data
from jfm_training.training import Settings, build_model
from support.calibrated import other_calibration
from support.mishaps import STOCK_CALIBRATION, STOCK_RIG
from support.other_finger import PHYSICS, other_station


def recorded(station, calibration, seconds, seed=0):
    rows = run_offline(
        station, calibration, Excitation(station.rig, calibration, duration=seconds, seed=seed)
    )[1]
    return Recording(RecordingInfo.of(station.rig, calibration), rows)


@pytest.fixture(scope="module")
def recording():
    return recorded(simulate(STOCK_RIG)[0], STOCK_CALIBRATION, 30)


@pytest.fixture(scope="module")
def model(recording, tmp_path_factory):
    """Trained as a user without the `train` extra would."""
    folder = tmp_path_factory.mktemp("mechanics")
    write_recording(folder / "trials.h5", recording)
    program = (
        "import sys, jfm_tools.cli\ntry: jfm_tools.cli.main()\nfinally: assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", program, "train", "trials.h5", "--out", "m.onnx"], cwd=folder, check=True
    )
    return folder / "m.onnx"


def test_half_a_minute_predicts_another_recording_from_servos_and_from_commands(model):
    field = Field(model.read_bytes())
    result = evaluate(
        field, [recorded(simulate(STOCK_RIG, seed=1)[0], STOCK_CALIBRATION, 14, seed=1)], limit=200
    )
    rollout, forecast = result["tasks"]["2 s rollout"], result["forecast"]
    assert rollout["model"]["rmse"] < 0.2 * rollout["constant_jacobian"]["rmse"]
    assert forecast["model"]["rmse"] < 0.1 * forecast["no_motion"]["rmse"]


def test_the_gloves_delay_is_found(model):
    delay = Mechanics(Field(model.read_bytes()).fingers[0].mechanics).delay
    assert delay == pytest.approx(0.014 + 0.0025, abs=0.001)  # its own, and the age of a sample at a tick


def test_a_traced_step_is_the_numpy_one(model):
    mechanics = Mechanics(Field(model.read_bytes()).fingers[0].mechanics)
    state, q = mechanics.at_rest(np.array([[1.3], [1.3], [-0.4]]), np.full((3, 1), 0.4)), np.ones((3, 1))

    def step(*inputs):
        return mechanics.follow(Finger(*inputs[:-1]), inputs[-1], 0.05, 10)

    network = BoundNetwork(Network.of(step, [each.shape for each in (*state, q)]))
    network.input[...] = np.concatenate([*state, q])[:, 0]
    network.run()
    assert network.output == pytest.approx(np.concatenate(step(*state, q))[:, 0], abs=1e-3)


def test_a_model_that_knows_commands_is_not_refreshed_without_them(model, recording):
    rows = {name: values for name, values in recording.datasets.items() if name != "command/position"}
    with pytest.raises(BadInput, match="holds no commands"):
        build_model(load_data([Recording(recording.info, rows)]), Settings(), parent=model)


def test_on_a_finger_with_other_equations_the_model_beats_the_calibration():
    calibration, physics, errors = other_calibration("lossy gears"), PHYSICS["lossy gears"], []
    data = load_data([recorded(other_station(physics)[0], calibration, 40)])
    for field in (Field(build_model(data, Settings())), None):
        station, finger = other_station(physics, seed=1)
        policy = Tracking(
            station.rig, calibration, field, named_target("wave", station.rig, calibration, seed=0)
        )
        _, rows, events = run_offline(station, calibration, policy, duration=8)
        true = [np.interp(rows["timestamp"], finger.times, each) for each in np.transpose(finger.history)]
        errors.append((np.transpose(true) - rows["command/target"])[300:].std())
        assert not events
    assert errors[0] < 0.8 * errors[1]
