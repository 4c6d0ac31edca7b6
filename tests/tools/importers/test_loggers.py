"""One run, as many loggers would write it."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from jfm_rt.arrays import interpolate
from jfm_rt.errors import BadInput
from jfm_rt.recording.format import read_recording

T = np.arange(300) / 100
ROWS = np.arange(len(T))


def servos(t):
    return np.column_stack([2 + 1.8 * np.sin(t * (1 + t)), np.cos(5 * t) * np.sin(1.3 * t)])


def pose(t):
    return servos(t) @ [[0.2, 0.1, 0.05], [0.3, -0.2, 0.1]] + 0.5


Q, X = servos(T), pose(T)
TICKS = np.round(2048 + Q * 4096 / (2 * np.pi))
NAMED = ("--servo", "m1,m2", "--pose", "x,y,z")


def lines(*columns, form=None, separator=","):
    rows = np.column_stack(columns).tolist()
    cells = (["" if np.isnan(value) else f"{value:.16g}" for value in row] for row in rows)
    return [form.format(*row) if form else separator.join(row) for row in cells]


def plain(t=T, q=Q, x=X, header="time,m1,m2,x,y,z"):
    return [header, *lines(t, q, x)]


def stamped(rows, form="12:01:{:06.3f} -> {}"):
    return [form.format(i // 4 * 0.04, row) for i, row in enumerate(rows)]


def changed(values, where, value):
    values = values.copy()
    values[where] = value
    return values


def by_topic(header):
    """Each of the three devices in rows of its own."""
    times = np.sort(np.r_[T - 0.004, T - 0.002, T, T[-1] + 0.006, T[-1] + 0.008])
    own = (np.arange(len(times)) % 3)[:, None] == [0, 1, 2, 2, 2]
    return [header, *lines(times + 1.7e9, np.where(own, np.c_[servos(times), pose(times)], np.nan))]


@pytest.fixture
def log(tmp_path):
    def write(rows, name="log.csv"):
        (tmp_path / name).write_text("\n".join(rows) + "\n")
        return tmp_path / name

    return write


def assert_the_run(recording, rows=ROWS, *, q=Q, x=X):
    data = recording.datasets
    np.testing.assert_allclose(data["timestamp"] - data["timestamp"][0], T[rows] - T[rows][0], atol=1e-6)
    np.testing.assert_allclose(data["joint_states/position"], q[rows], atol=4e-3)
    np.testing.assert_allclose(data["hand_pose/pose"], x[rows], atol=1e-6)


SECONDS, NANOS = np.divmod(1_700_000_000_700_000_000 + ROWS * 10_000_000, 10**9)
CHATTY = ["ets Jul 29 2019 12:21:46", "Found 2 servos", *plain()[:50], "Servo 2: hot, 61 C", *plain()[50:]]
PLOTTER = lines(1000 * T, Q, X, form="millis:{},m1:{}, m2:{}\tx={} y={} z={}")
FORMS = {
    "millis at 1 kHz": (plain(ROWS + 5000, header="millis,m1,m2,x,y,z"), 10),
    "micros": (plain(1e4 * ROWS + 2e9, header="micros(),m1,m2,x,y,z"), 1),
    "rostopic": (plain(1e7 * ROWS + 1.7e18, header="%time,m1,m2,x,y,z"), 1),
    "two columns": (["header.stamp.sec,header.stamp.nanosec,m1,m2,x,y,z", *lines(SECONDS, NANOS, Q, X)], 1),
    "a timeval": (["time,part,m1,m2,x,y,z", *lines(SECONDS, NANOS // 1000, Q, X)], 1),
    "a row for each topic": (by_topic("__time,m1,m2,x,y,z"), 1),
    "Arduino": (stamped(CHATTY), 1),
    "Arduino, torn": (
        stamped(["5,0.25,0.5,0.5,0.5", *plain()[:9], "0.1,0.2,3,0.4,5,6,7,8", *plain()[9:]]),
        1,
    ),
    "Arduino, tabs": (stamped([row.replace(",", "\t") for row in plain()]), 1),
    "Tera Term": (stamped(plain(), "[2024-05-01 12:01:{:06.3f}] {}"), 1),
    "bare stamps": (stamped(plain(), "12:01:{:06.3f} {}"), 1),
    "a plotter's pairs": (["baud:57600", *PLOTTER], 1),
    "stamped pairs": (stamped(PLOTTER), 1),
    "messages, and the header again": ([*CHATTY[:40], "Low battery", *plain()[:1], *plain()[38:]], 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_suggested_command_imports_it_rightly(log, jfm_import, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    rows, faster = FORMS[form]
    jfm_import(*shlex.split(jfm_import(log(rows)).splitlines()[-1])[2:])
    recording = read_recording("log-imported.h5")
    recording.datasets["timestamp"] *= faster
    assert_the_run(recording)


def test_skipped_lines_are_counted(log, imported):
    assert "1 lines of log.csv are messages" in imported(log(stamped(CHATTY)), *NAMED)[1]


def test_a_monitors_stamp_is_a_clock_only_if_asked(log, imported):
    rows = [f"12:01:{t:06.3f} -> {row}" for t, row in zip(T, lines(Q, X))]
    assert_the_run(imported(log(rows), "--servo", "1,2", "--pose", "3-5", "--time", "received")[0])


@pytest.mark.parametrize("time", ["1", "1,2"])
def test_ros2_topic_echo(log, imported, jfm_import, time):
    path = log(lines(SECONDS, NANOS, Q, X, form="{},{},,a,b,{},{},{},{},{}"))
    assert "--time 1,2" in jfm_import(path)
    assert_the_run(imported(path, "--servo", "6,7", "--pose", "8-10", "--time", time)[0])


def test_array_columns_take_a_glob(log, imported):
    path = log(by_topic("__time,/q/a/position,/q/b/position,/p/data[0],/p/data[1],/p/data[2]"))
    assert_the_run(imported(path, "--servo", "/q/*/position", "--pose", "/p/data[*]")[0])


MOTIVE = [
    "Format Version,1.23,Take Name,Take 1,Export Frame Rate,100.000000,Length Units,Millimeters",
    "",
    ",Type" + ",Rigid Body" * 7 + ",Marker" * 3,
    ",Name" + ",tip" * 7 + ",palm:Marker1" * 3,
    ",ID" + ",1" * 7 + ",1:10" * 3,
    "," + ",Rotation" * 4 + ",Position" * 6,
    "Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,X,Y,Z",
    *lines(ROWS, T, 0 * X, 1 + 0 * T, 1000 * X, 500 * X),
]
VICON = ["Trajectories", "100", ",,palm,,,tip,,,", "Frame,Sub Frame,X,Y,Z,X,Y,Z", ",,mm,mm,mm,mm,mm,mm"]
VICON += lines(ROWS + 1, 0 * T, 500 * X, 1000 * X)


def test_motion_capture_joins_a_file_of_servos(log, imported):
    motors = log(["time,m1,m2", *lines(T, Q)], "motors.csv")
    recording, _ = imported([motors, log(MOTIVE)], "--servo", "m1,m2", "--pose", "tip:Position:*")
    assert_the_run(recording)
    assert (recording.info.pose_names[0], recording.info.pose_unit) == ("tip:Position:X", "m")
    files = [log(["m1,m2", *lines(Q)], "motors.csv"), log(VICON)]
    assert_the_run(imported(files, "--servo", "m1,m2", "--pose", "tip:*", "--rate", "100")[0])


def test_a_file_for_each_device_with_a_clock_each(log, imported):
    files = [log(["t,position", *lines(1000 * T, Q[:, i])], f"m{i}.csv") for i in range(2)]
    files.append(log(["when,x,y,z", *lines(T, X)]))
    options = "--pose x,y,z --servo-names a,b --time t,when --time-unit m0.csv:ms,m1.csv:ms --servo"
    assert_the_run(imported(files, *options.split(), "m0.csv:position,m1.csv:position")[0])
    for servo, cause in (("position", "is in both"), ("angle", "None of"), ("m0.csv:2", r"from .*m1\.csv")):
        with pytest.raises(BadInput, match=cause):
            imported(files, *options.split(), servo)


@pytest.mark.parametrize("offset", [0.6, -1.7e9])
def test_files_whose_clocks_differ_are_refused_with_the_shift(log, imported, offset):
    files = [log(["time,m1,m2", *lines(T, Q)], "motors.csv"), log(["time,x,y,z", *lines(T - offset, X)])]
    with pytest.raises(BadInput, match="clocks seem to differ") as refusal:
        imported(files, *NAMED)
    shift = re.search("--shift '(.*?)'", str(refusal.value))[1]
    assert float(shift.rpartition(":")[2]) == pytest.approx(offset, abs=0.011)
    assert len(imported(files, *NAMED, "--shift", shift)[0].datasets["timestamp"]) >= len(T) - 2


@pytest.mark.parametrize("modulus", [4096, 2**16, 2**32])
def test_counts_need_their_scale_and_lose_their_wraps(log, imported, modulus):
    ticks = TICKS - [0, 2048]  # the first passes 4095, and the second 0
    for header, cause in (("m1,m2", "whole numbers"), ("m1 (ticks),m2 (ticks)", "encoder counts")):
        path = log([f"time,{header},x,y,z,g1,g2", *lines(T, ticks % modulus, X, ticks % modulus)])
        with pytest.raises(BadInput, match=f"{cause}.*--servo-unit.*4096/turn"):
            imported(path, *NAMED)
    recording, _ = imported(path, *NAMED, "--servo-unit", "4096/turn", "--command", "g?")
    assert_the_run(recording, q=Q + np.array([0, np.pi if modulus == 4096 else -np.pi]))
    np.testing.assert_array_equal(*(recording.datasets[f"{k}/position"] for k in ("command", "joint_states")))


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[[7]], 0),
        (np.s_[:5], 0),
        (np.s_[ROWS % 3 == 1], 0),
        (np.s_[100:180], -9999),
        (np.s_[[9], 2], -3e28),
    ],
)
def test_lost_markers_are_no_poses(log, imported, where, value):
    x = changed(1000 * X, where, value)
    recording, notes = imported(log(plain(x=x)), *NAMED, "--pose-unit", "mm")
    assert_the_run(recording, np.flatnonzero((x != value).all(axis=1)))
    assert "lost samples" in notes


def test_a_marker_is_also_lost_near_zero_and_a_failed_servo_read_is_bridged(log, imported):
    x = X - X[41]
    path = log(plain(q=changed(Q, np.s_[60, 0], 0), x=changed(x, [40, 41, 120], 0)))
    assert_the_run(imported(path, *NAMED)[0], np.delete(ROWS, [40, 41, 120]), x=x)
    assert len(imported(path, *NAMED, "--keep-zeros")[0].datasets["timestamp"]) == len(T)


def test_zeros_that_the_motion_leads_to_are_kept(log, imported):
    q, x = np.maximum(Q - Q[0], 0), np.maximum(X - 1, 0).round(3)
    assert_the_run(imported(log(plain(q=q, x=x)), *NAMED)[0], q=q, x=x)


def test_markers_lost_in_a_log_of_large_steps(log, imported):
    x = np.random.default_rng(0).uniform(0.1, 0.2, X.shape)
    recording, _ = imported(log(plain(x=changed(x, 7, 0))), *NAMED, "--pose-unit", "m")
    assert_the_run(recording, np.delete(ROWS, 7), x=x)


def test_a_row_for_each_device_in_any_order(log, imported):
    rng, names = np.random.default_rng(0), ["m2", "m10", "x", "y", "z"]
    rows = [f"{t},{names[i]},{row[i]}" for t, row in zip(T, np.c_[Q, X]) for i in rng.permutation(5)]
    path = log(["time,name,value", *rows])
    recording, _ = imported(path, "--servo", "value@name=m*", "--pose", "value@name=[xyz]")
    assert_the_run(recording)
    assert recording.info.servo_names == ["m2:value", "m10:value"]


LONG = ["time,id,m1,m2,x,y,z", *lines(T, ROWS % 2, Q[ROWS, ROWS % 2], 0 * T, X)]
SHUFFLED = lines(T, Q, X, form="{},a,b,{},{},{},{},{}")
SHUFFLED[5] = SHUFFLED[5].replace("a,b", "b,a")


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (plain(ROWS), NAMED, "step by 1,.*--time-unit"),
        (plain(ROWS / 2), NAMED, "step by 0.5,.*--time-unit"),
        (plain(2e12 + 1e7 * ROWS), NAMED, "step by 1e.07,.*--time-unit"),
        (plain(45000 + T / 86400), NAMED, "--time-unit"),
        (plain(T[::-1]), NAMED, "oldest first"),
        (plain(), (*NAMED, "--rate", "50"), "do not come at 50 Hz"),
        (by_topic("__time,m1,m2,x,y,z"), (*NAMED, "--rate", "100"), "do not come at 100 Hz"),
        (by_topic("when,m1,m2,x,y,z"), (*NAMED, "--rate", "100"), "only their times"),
        (["sec,frame,m1,m2,x,y,z", *lines(SECONDS, NANOS // 10**7, Q, X)], NAMED, "their fraction"),
        (plain(q=np.degrees(Q)), NAMED, "too much to assume radians.*--servo-unit"),
        (plain(x=10 * X), NAMED, "too much to assume radians.*--pose-unit"),
        (plain(), (*NAMED, "--servo-unit", "ticks"), "4096/turn"),
        (plain(), (*NAMED, "--time-unit", "h"), "no unit of time"),
        (["time,m1,m2,x,y,z,g1,g2", *lines(T, Q, X, TICKS)], (*NAMED, "--command", "g?"), "--command-unit"),
        (LONG, NAMED, "take turns between 0, 1.*--servo 'm1@id'"),
        (plain(q=Q[ROWS, ROWS % 2][:, None] * [1, 2]), NAMED, "take turns between 2 devices"),
        (SHUFFLED, ("--time", "1", "--servo", "4,5", "--pose", "6-8"), "varying order"),
        ([*plain(), plain()[1] + plain()[2]], NAMED, "line 302 .*run together"),
    ],
)
def test_what_cannot_be_known_is_refused_with_its_cause(log, imported, rows, options, cause):
    with pytest.raises(BadInput, match=cause):
        imported(log(rows), *options)


@pytest.mark.parametrize("options", [(), ("--time", "none")])
def test_a_rate_stands_in_for_rounded_times(log, imported, options):
    assert_the_run(imported(log(plain(T.round(1))), *NAMED, "--rate", "100", *options)[0])


LOGS = Path(__file__).parents[4] / "shared/data/logs"
JOINTS = "--servo 2-4 --pose mcp,pip,dip"


@pytest.mark.skipif(not LOGS.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize(
    ("files", "options", "rows"),
    [
        ("ticks.csv", f"{JOINTS} --servo-unit 4096/turn", 300),
        ("ticks_wrapped.csv", f"{JOINTS} --servo-unit 4096/turn", 300),
        ("millis.csv", JOINTS, 1000),
        ("arduino.txt", JOINTS, 300),
        ("lost_markers.csv", f"{JOINTS} --pose-unit mm", 299),
        ("plotjuggler.csv", "--servo /joint_states/* --pose /pose/*", 299),
        ("ros2_echo.csv", "--servo 7-9 --pose 10-12 --time 1,2", 300),
        ("servos.csv poses.csv", "--servo m? --pose mcp,pip,dip", 300),
        ("servos.csv motive.csv", "--servo m? --pose Finger:Marker1:*", 100),
    ],
)
def test_the_sample_logs_give_the_clean_ones_servos_and_times(imported, files, options, rows):
    data = imported([LOGS / name for name in files.split()], *options.split())[0].datasets
    clean = np.loadtxt(LOGS / "clean.csv", delimiter=",", skiprows=1)
    t = data["timestamp"] % 5  # each clock starts at a multiple of 5 s
    assert len(t) == rows
    expected = interpolate(t, clean[:, 0], clean[:, 1:4])
    np.testing.assert_allclose(data["joint_states/position"], expected, atol=1e-3)
