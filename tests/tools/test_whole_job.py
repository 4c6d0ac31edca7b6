"""`jfm demo`, `plan` and `bench`, as users call them."""

import json
import subprocess
from contextlib import chdir

import h5py
import pytest
from typer.testing import CliRunner

from jfm_rt import BadInput
from jfm_tools.cli import app


def jfm(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_demo_goes_from_nothing_to_tracking_through_the_wire(tmp_path, monkeypatch):
    monkeypatch.setattr("jfm_tools.commands.demo.TRACKING_S", 4)
    run = subprocess.run

    def run_step(command, **options):
        """Those on the virtual clock run here, where their imports are done."""
        if command[1:3] != ["-m", "jfm_tools"] or "--mock" in command:
            return run(command, **options)
        with chdir(options["cwd"]):
            return subprocess.CompletedProcess(command, 0, jfm(" ".join(command[3:])))

    monkeypatch.setattr(subprocess, "run", run_step)
    assert "followed a target" in jfm(f"demo --out {tmp_path}/new --seconds 45 --steps 200")
    assert (tmp_path / "new/tracking.png").read_bytes().startswith(b"\x89PNG")
    with h5py.File(tmp_path / "new/tracking.h5") as file:
        pose, target = file["hand_pose/pose"][()], file["command/target"][()]
    assert (pose - target).std() < 0.25 * target.std(axis=0).mean()


def test_a_plan_replays_open_loop_near_its_target(tmp_path):
    (tmp_path / "t.csv").write_text("time,mcp,pip,dip\n0,0.1,0.5,0.2\n1,0.3,0.7,0.2\n2,0.2,0.6,0.5\n")
    planned = json.loads(jfm(f"plan --sim --target {tmp_path}/t.csv --out {tmp_path}/p.h5 --json"))
    assert planned["predicted_rms"] < 0.005
    jfm(f"replay {tmp_path}/p.h5 --sim --yes --record {tmp_path}/r.h5")
    with h5py.File(tmp_path / "r.h5") as file:
        played = file["trial"][()] >= 0
        assert abs(file["hand_pose/pose"][played] - file["command/target"][played]).mean() < 0.015


def test_a_plan_keeps_to_the_limits_whatever_the_target(tmp_path):
    (tmp_path / "t.csv").write_text(
        "time,mcp,pip,dip\n0,0,0,0\n0.01,1.2,1.4,1.2\n1,1.2,1.4,1.2\n1.01,0,0,1.2\n2,0,0,1.2\n"
    )
    said = jfm(f"plan --sim --target {tmp_path}/t.csv --out {tmp_path}/p.h5")
    assert "Do not play this plan" in said and "jfm replay" not in said
    with h5py.File(tmp_path / "p.h5") as file:
        goals = 6 * file["command/position"][()]  # [mm]
    assert 15 < abs(goals).max() <= 28 + 1e-9
    assert abs(goals[1:] - goals[:-1]).max() <= 0.4
    with pytest.raises(BadInput, match="also uses"):
        jfm(f"plan --sim --target {tmp_path}/t.csv --out {tmp_path}/t.csv --overwrite")


def test_the_speed_benchmark_gives_each_row_its_ratio(monkeypatch):
    monkeypatch.setattr("jfm_tools.bench.speed.CALLS", 40)
    rows = json.loads(jfm("bench speed --quick --json"))["rows"]
    assert len(rows) == 3
    assert all(row["ratio"] == pytest.approx(row["ours"] / row["peer"]) for row in rows)
