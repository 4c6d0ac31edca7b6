"""`open_rig` on the simulated finger. Its exits on real time are in test_exits.py."""

import numpy as np
import pytest

import jfm_rt
from jfm_drivers.sim.devices import SimBus
from jfm_rt.recording.format import read_recording


def test_a_program_moves_the_finger_and_records_it(tmp_path):
    with jfm_rt.open_rig(sim=True, record=tmp_path / "a.h5") as rig:
        start = rig.state()
        rig.set_target([0.3, 0.25, 0.1])
        rig.set_target({"mcp": 0.25})
        for _ in range(750):
            rig.sleep(0.004)
        rig.note("there")
        end = rig.state()
    recording = read_recording(tmp_path / "a.h5")
    assert end.elapsed == pytest.approx(3)
    assert end.target == pytest.approx([0.25, 0.25, 0.1])
    assert np.linalg.norm(end.pose - end.target) < 0.3 * np.linalg.norm(start.pose - end.target)
    assert recording.datasets["hand_pose/pose"][-1].tolist() == end.pose.tolist()
    assert len(recording.datasets["timestamp"]) == rig.summary.tally.ticks == 301
    assert "there" in [event.text for event in recording.events]


def test_a_bad_target_is_refused_and_the_last_one_stands():
    with jfm_rt.open_rig(sim=True) as rig:
        rig.set_target([0.1, 0.1, 0.1])
        for bad in ([0, 0], [np.nan, 0, 0], [0, 9, 0], {"wrist": 0}, "fist", None):
            with pytest.raises(jfm_rt.BadInput):
                rig.set_target(bad)
        rig.sleep(2)
        assert rig.state().target == pytest.approx([0.1, 0.1, 0.1])


def test_a_fault_raises_in_the_program(monkeypatch):
    with pytest.raises(jfm_rt.DeviceError), jfm_rt.open_rig(sim=True) as rig:
        monkeypatch.setattr(SimBus, "read", lambda _: None)
        rig.sleep(1)
        pytest.fail("the fault went unnoticed")
    assert rig.summary.stop_reason == "bus_silent"


def test_an_exception_in_the_program_passes_and_keeps_the_recording(tmp_path):
    with pytest.raises(KeyError), jfm_rt.open_rig(sim=True, record=tmp_path / "a.h5") as rig:
        rig.sleep(0.5)
        raise KeyError
    assert len(read_recording(tmp_path / "a.h5").datasets["timestamp"]) == 51
    with pytest.raises(jfm_rt.DeviceError, match="has stopped"):
        rig.set_target([0, 0, 0])
