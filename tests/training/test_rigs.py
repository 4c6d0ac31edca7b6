"""Models, recordings and plans, after the rig or the finger has changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from jfm_calibration.excite.excitation import Excitation
from jfm_calibration.setup.checkup import check_calibration, check_model
from jfm_calibration.setup.rig_text import rig_text
from jfm_drivers.sim.rigs import stock_rig_path
from jfm_drivers.sim.station import simulate
from jfm_rt import BadInput, load_field, open_rig
from jfm_rt.control.replay import Replay
from jfm_rt.field.matching import match
from jfm_rt.field.mechanics import Mechanics
from jfm_rt.field.model import Field
from jfm_rt.loop.station import open_station
from jfm_rt.recording.format import Recording, RecordingInfo, write_recording
from jfm_rt.rig import load_rig
from jfm_rt.rig.calibration import Calibration, load_calibration, save_calibration
from jfm_rt.rig.origin import Origin
from jfm_rt.session.offline import run_offline
from jfm_tools.cli import app
from jfm_training.evaluation import evaluate, evaluate_all
from jfm_training.export import with_info
from jfm_training.loading import load_data

RELEASED = Path(__file__).parents[1] / "released" / "v1"
RIG = load_rig(stock_rig_path())
STOCK = Origin(rig=RIG, calibration=simulate(RIG)[0].calibration())
Q, X, GOAL = "joint_states/position", "hand_pose/pose", "command/position"


def rebuilt(radii=(8, 8, 8), *, written=None, order=(0, 1, 2)):
    """The stock finger on other spools, calibrated anew. Its rig file may differ in radii or order."""
    scale, written, order = 6 / np.array(radii), written or radii, list(order)
    content = STOCK.calibration.model_dump() | {"created": "later"}
    for tendon, factor, radius in zip(content["tendons"], scale, written):
        tendon |= {"spool_radius_mm": radius, "stretch_rad": factor * tendon["stretch_rad"]}
        tendon["full_load_a"] *= radius / 6
    content["tendons"] = [content["tendons"][i] for i in order]
    (finger,) = content["fingers"]
    finger |= {key: (scale[:, None] * finger[key])[order].tolist() for key in ("moment_arms", "paths")}
    finger["jacobian"] = (finger["jacobian"] / scale)[:, order].tolist()
    finger["bending"] = np.array(finger["bending"])[:, order].tolist()
    tendons = [RIG.tendons[i].model_dump() | {"spool_radius_mm": written[i]} for i in order]
    return Origin(rig=RIG.changed(tendons=tendons), calibration=Calibration.model_validate(content))


def model_under(origin):
    """The content of the stock model, as if trained under `origin`."""
    info = load_field(RIG.model).info.model_copy(update={"origin": origin, "date": "2026-03-04T10:00:00"})
    return with_info(RIG.model.read_bytes(), info)


@pytest.fixture(scope="module")
def content():
    return model_under(STOCK)


@pytest.fixture(scope="module")
def field(content):
    return Field(content)


@pytest.fixture(scope="module")
def trials():
    excitation = Excitation(RIG, STOCK.calibration, duration=8, seed=9)
    datasets = run_offline(simulate(RIG)[0], STOCK.calibration, excitation)[1]
    return Recording(RecordingInfo.of(RIG, STOCK.calibration, started="2026-03-04T10:00:00"), datasets)


def under(origin, recording, *, scale=1.0, order=(0, 1, 2), shift=0.0, started="2026-01-01T00:00:00"):
    """The same motion, as another rig would have recorded it."""
    moved = {name: (scale * recording.datasets[name] + shift)[:, list(order)] for name in (Q, GOAL)}
    info = RecordingInfo.of(origin.rig, origin.calibration, started=started)
    return Recording(info, recording.datasets | moved)


def saved(folder, origin, content):
    (folder / "m.onnx").write_bytes(content)
    (folder / "rig.toml").write_text(rig_text(origin.rig.changed(model=folder / "m.onnx"), folder))
    save_calibration(folder / "rig.calibration.json", origin.calibration)
    return folder / "rig.toml"


def jfm(*words):
    return " ".join(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout.split())


def test_on_other_spools_in_another_order_a_model_feels_the_same_lengths(field, trials):
    scale, order = 6 / np.array([8, 5, 6]), [2, 0, 1]
    matched = match(field, rebuilt((8, 5, 6), order=order), source="m")
    assert "extensor" not in matched.changes[0] and "deep_flexor 6 to 8 mm" in matched.changes[0]
    assert not matched.doubts

    def now(q):
        return (scale * q)[..., order]

    t, q, x, goal = (trials.datasets[name][300:330] for name in ("timestamp", Q, X, GOAL))
    expected = field.predict(t, q, x[:20], goal=goal)
    np.testing.assert_allclose(matched.field.predict(t, now(q), x[:20], goal=now(goal)), expected, atol=1e-5)
    own, converted = field.fingers[0], matched.field.fingers[0]
    np.testing.assert_allclose(converted.info.servo_range, now(np.array(own.info.servo_range)))
    jacobian = own.query()(0.01, q[0], x[0])
    np.testing.assert_allclose(
        converted.query()(0.01, now(q[0]), x[0]) @ now(q[0]), jacobian @ q[0], atol=1e-5
    )
    # What the controller plans with is the same mechanism, too.
    ours, theirs = Mechanics(converted.mechanics), Mechanics(own.mechanics)
    states = [each.at_rest(turn(q[:1]).T, x[:1].T) for each, turn in ((ours, now), (theirs, np.asarray))]
    for row in q[:, None]:
        states = [ours.follow(states[0], now(row).T, 0.01, 2), theirs.follow(states[1], row.T, 0.01, 2)]
    assert np.abs(states[1].angle - x[:1].T).max() > 0.01
    np.testing.assert_allclose(states[0].angle, states[1].angle, atol=1e-6)


def test_a_radius_that_was_only_corrected_in_the_rig_file_converts_nothing(field):
    matched = match(field, rebuilt((6, 6, 6), written=(8, 8, 8)), source="m")
    assert matched.field is field and "correction" in matched.changes[-1]


def test_a_model_is_refused_or_doubted_where_no_conversion_is_exact(field):
    assert match(field, STOCK, source="m").changes == match(field, STOCK, source="m").doubts == []
    similar = match(field, rebuilt((7, 6, 6), written=(6, 6, 6)), source="m")
    assert "moment arms" in similar.doubts[0] and similar.needs_feedback
    renamed = [tendon.model_dump() | {"name": tendon.name.upper()} for tendon in RIG.tendons]
    for origin, cause in [
        (rebuilt((8, 6, 6), written=(6, 6, 6)), "moment arms of 'deep_flexor'.*another finger.*--from"),
        (Origin(rig=RIG.changed(pose="euler")), 'pose = "joints", not "euler"'),
        (Origin(rig=RIG.changed(tendons=renamed)), "has the tendons deep_flexor"),
    ]:
        with pytest.raises(BadInput, match=cause):
            match(field, origin, source="m")


def test_a_released_model_is_checked_by_its_gain_alone(tmp_path):
    field = load_field(RELEASED / "memory.onnx")
    assert not match(field, STOCK, source="m").notices
    verdict, said = findings(saved(tmp_path, STOCK, (RELEASED / "memory.onnx").read_bytes()))[1]
    assert verdict == "note" and "stores no rig" in said
    with pytest.raises(BadInput, match=r"1\.\d\d times as far per spool angle"):
        match(field, rebuilt(), source="m")


def test_a_plan_and_its_replay_follow_a_change_of_spool(content, trials, tmp_path, caplog):
    path = saved(tmp_path, rebuilt(), content)
    (tmp_path / "t.csv").write_text("time,mcp,pip,dip\n0,0.1,0.4,0.2\n0.5,0.15,0.45,0.2\n")
    said = jfm("plan", "--sim", "--rig", path, "--target", tmp_path / "t.csv", "--out", tmp_path / "p.h5")
    assert "Converted by tendon length" in said and "Next: play it" in said
    # The plan is in the angles of 8 mm spools, and the stock finger has 6 mm.
    assert json.loads(jfm("replay", "--sim", tmp_path / "p.h5", "--json"))["tracking_rms"] < 0.03
    with open_rig(path, sim=True) as rig:
        rig.sleep(0.1)
    assert "Converted by tendon length" in caplog.text
    other = rebuilt(written=(6, 6, 6))
    with pytest.raises(BadInput, match="another rig: the moment arms"):
        Replay(other.rig, trials, calibration=other.calibration)


def findings(path):
    with open_station(path, sim=True) as station:
        return [(f.verdict, f.text) for check in (check_calibration, check_model) for f in check(station)]


def test_doctor_says_what_an_edit_of_the_rig_file_does(content, tmp_path):
    path = saved(tmp_path, STOCK, content)
    text = path.read_text()
    assert [(verdict, "fits the rig" in said) for verdict, said in findings(path)] == [("ok", True)] * 2
    path.write_text(text.replace("max_force_n = 16", "max_force_n = 24"))
    calibration, model = findings(path)
    assert (calibration[0], model[0]) == ("note", "note")
    assert "extensor to 150%" in calibration[1] and "higher than in training" in model[1]
    said = jfm("doctor", "--sim", "--rig", path)
    assert "Nothing to mend" not in said and "fits the rig" not in said
    path.write_text(text.replace("spool_radius_mm = 6", "spool_radius_mm = 8"))
    with pytest.raises(BadInput, match="had a spool_radius_mm of 6"):
        findings(path)


def test_a_released_calibration_is_never_said_to_fit_and_a_model_shows_that_it_is_stale(tmp_path):
    rig = load_rig(RELEASED / "rig.toml")
    origin = Origin(rig=rig, calibration=load_calibration(RELEASED / "rig.calibration.json", rig))
    path = saved(tmp_path, origin, model_under(origin))
    shutil.copy(RELEASED / "rig.calibration.json", tmp_path)
    verdict, said = findings(path)[0]
    assert verdict == "note" and "no cap or spool radius" in said
    path.write_text(path.read_text().replace("spool_radius_mm = 6", "spool_radius_mm = 8"))
    with pytest.raises(BadInput, match="6 to 8 mm with no new calibration"):
        findings(path)


def test_recordings_are_converted_to_the_rig_of_the_newest(trials):
    older = under(rebuilt(order=(2, 0, 1)), trials, scale=0.75, order=(2, 0, 1))
    data = load_data([older, trials], align=False)
    assert data.channels.origin.rig == RIG and data.date == trials.info.started
    assert data.changes[0].startswith("recording 1: Converted by tendon length")
    np.testing.assert_allclose(data.trials[0].q, load_data([trials]).trials[0].q, atol=1e-12)
    np.testing.assert_allclose(data.trials[0].goal, load_data([trials]).trials[0].goal, atol=1e-12)
    with pytest.raises(BadInput, match="are not of one finger"):
        load_data([under(rebuilt(written=(6, 6, 6)), trials, scale=0.75), trials])


def test_euler_angles_give_way_to_joint_angles_and_not_the_reverse(trials):
    euler = under(Origin(rig=RIG.changed(pose="euler"), calibration=STOCK.calibration), trials)
    euler.datasets[X] = np.tile(euler.datasets[X], 3)
    assert load_data([euler, trials]).rows == load_data([trials]).rows  # the very same rows
    with pytest.raises(BadInput, match="cannot be converted"):
        load_data([replace(euler, info=euler.info.model_copy(update={"started": "2030-01-01"})), trials])


def test_zeros_that_are_off_are_found_in_the_right_channel(trials):
    worn, slipped = under(STOCK, trials, shift=np.array([1.5, 0, 0]) / 6), under(STOCK, trials)
    slipped.datasets[X] = slipped.datasets[X] + np.radians([0, 5, -5])
    true = load_data([trials]).trials[0]
    for recording, said in [(worn, "deep_flexor -1.5 mm"), (slipped, "pip -5.0°, dip +5.0°")]:
        data = load_data([recording, trials])
        assert said in data.changes[0]
        np.testing.assert_allclose(
            np.c_[data.trials[0].q, data.trials[0].x], np.c_[true.q, true.x], atol=1e-3
        )
    assert not load_data([under(STOCK, trials, shift=0.1 / 6), trials]).changes
    rough = STOCK.model_copy(
        update={"calibration": STOCK.calibration.model_copy(update={"format_version": 1})}
    )
    assert "extensor -0.1 mm" in load_data([under(rough, trials, shift=0.1 / 6), trials]).changes[-1]


def test_from_converts_the_recordings_and_the_new_model_knows_the_new_rig(content, field, trials, tmp_path):
    """The recording is too short to validate a response on, which must not stop it."""
    now, out = rebuilt(order=(2, 0, 1)), tmp_path / "new.onnx"
    short = replace(trials, datasets={name: rows[:400] for name, rows in trials.datasets.items()})
    write_recording(tmp_path / "t.h5", under(now, short, scale=0.75, order=(2, 0, 1)))
    (tmp_path / "m.onnx").write_bytes(content)
    said = jfm("train", tmp_path / "t.h5", "--from", tmp_path / "m.onnx", "--out", out, "--steps", 2)
    assert "Converted by tendon length" in said and "mrad RMS" in said and "Verdict: good" in said
    child = load_field(out)
    assert child.info.origin.rig == now.rig.changed(model=None) and child.info.date.startswith("2026-01-01")
    matched = match(child, now, source="m")
    assert not matched.changes
    t, q, x = (trials.datasets[name][:450] for name in ("timestamp", Q, X))
    error = matched.field.predict(t, 0.75 * q[:, [2, 0, 1]], x[:400]) - x[400:]
    assert np.abs(error).mean() < 0.02


def test_eval_converts_a_model_that_knows_its_rig_and_remarks_on_one_that_does_not(field, trials):
    short = replace(trials, datasets={name: rows[:210] for name, rows in trials.datasets.items()})
    before = evaluate(field, [short], limit=1)["tasks"]["2 s rollout"]
    fields = {"new": field, "released": load_field(RELEASED / "memory.onnx")}
    new, released = evaluate_all(fields, [under(rebuilt(), short, scale=0.75)], limit=1).values()
    assert new["tasks"]["2 s rollout"]["model"]["rmse"] == pytest.approx(before["model"]["rmse"], rel=1e-2)
    assert "Converted" in new["remarks"][0] and "other spools" in released["remarks"][0]
