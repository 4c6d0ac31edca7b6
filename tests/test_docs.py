"""Runs the Python in the documentation. A page's snippets run in order, as one script."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jfm_drivers.sim.rigs import stock_rig_path
from jfm_tools.cli import app

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^( *)```(?:python3?|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    if SNIPPET.search(page.read_text(encoding="utf-8"))
]


def script(page):
    """The page's Python, each line at its own number, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    lines = [""] * text.count("\n")
    for snippet in SNIPPET.finditer(text):
        first, code = text.count("\n", 0, snippet.start(2)), snippet[2].splitlines()
        lines[first : first + len(code)] = [line.removeprefix(snippet[1]) for line in code]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the pages' shell commands leave: a calibrated rig, its model, and recordings."""
    folder, rig = tmp_path_factory.mktemp("reader"), stock_rig_path()
    shutil.copy(rig, folder / "rig.toml")
    shutil.copy(rig.with_suffix(".calibration.json"), folder / "rig.calibration.json")
    shutil.copy(rig.with_suffix(".onnx"), folder / "finger.onnx")
    record = ["record", "--sim", "--duration", "5", "--out", str(folder / "trials.h5")]
    assert CliRunner().invoke(app, record, catch_exceptions=False).exit_code == 0
    for name in ("t.h5", "train.h5", "test.h5"):
        shutil.copy(folder / "trials.h5", folder / name)
    return folder


def test_the_snippets_are_found():
    assert "VirtualBench(" in script(ROOT / "docs/devices.md")
    assert ROOT / "docs/devices.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_snippets_run(page, readers_files, tmp_path):
    folder = shutil.copytree(readers_files, tmp_path / "reader")
    (folder / page.name).write_text(script(page), encoding="utf-8")
    run = subprocess.run([sys.executable, page.name], cwd=folder, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
