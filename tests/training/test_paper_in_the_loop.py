import numpy as np
import pytest

from jfm_calibration.excite.excitation import Excitation
from jfm_drivers.sim.rigs import stock_rig_path
from jfm_drivers.sim.station import simulate
from jfm_rt.control.tracking import Tracking
from jfm_rt.field.model import Field
from jfm_rt.recording.format import Recording, RecordingInfo
from jfm_rt.rig import load_rig
from jfm_rt.session.offline import run_offline
from jfm_rt.targets.demos import named_target
from jfm_training.loading import load_data
from jfm_training.paper.method import Method
from jfm_training.training import Settings, build_model

RIG = load_rig(stock_rig_path()).changed(pose="euler", rate_hz=50, model=None)


@pytest.fixture(scope="module")
def recorded():
    station = simulate(RIG)[0]
    calibration = station.calibration()
    _, datasets, _ = run_offline(station, calibration, Excitation(RIG, calibration, duration=28))
    info = RecordingInfo(
        servo_names=RIG.tendon_names,
        pose_names=RIG.pose_names,
        rig=RIG.model_dump(mode="json"),
        calibration=calibration.model_dump(mode="json"),
    )
    return station, calibration, load_data([Recording(info, datasets)])


@pytest.mark.parametrize("backbone", ["transformer", "lstm"])
def test_nine_euler_angles_go_from_the_glove_through_the_papers_field_to_the_servos(recorded, backbone):
    station, calibration, data = recorded
    field = Field(build_model(data, Settings(Method(backbone, flow=False), steps=100)))
    assert field.info.fingers[0].params["token_width"] == 3
    target = named_target("wave", RIG, calibration, seed=0)
    _, rows, _ = run_offline(
        station, calibration, Tracking(RIG, calibration, field, target, controller="one-step"), duration=8
    )
    pose, wanted = rows["hand_pose/pose"][100:], rows["command/target"][100:]
    assert pose.shape == (300, 9)
    assert np.linalg.norm(pose - wanted) < 0.6 * np.linalg.norm(wanted - wanted.mean(axis=0))
