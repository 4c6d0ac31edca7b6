"""The default field against the paper's recipe and a linear ARX model, on rows that none of them has met."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jfm_rt.field.model import Field
from jfm_tools.bench.row import Row
from jfm_tools.importers.convert import convert, open_source
from jfm_tools.importers.source import ImportOptions
from jfm_tools.paper_data import SAMPLES, paper_recording
from jfm_training.baselines import Arx
from jfm_training.data import split, take, usual_step
from jfm_training.loading import DataSet, load_data
from jfm_training.paper.method import Method
from jfm_training.tasks import Predictor, Task, errors, rmse, standard_tasks, windows
from jfm_training.training import DEFAULT_SHARES, Settings, build_model

TRAINING_SEED, TEST_SEED = 31, 32
REAL_STEPS = 4000
WINDOWS = 4000
# Folder, training and test files, and how to import them. The trunk's servo angles refresh only every fifth
# row; the paper's method needs a real Δq, so they are interpolated for every method alike.
REAL_SETS = {
    "trunk": (
        ("observations_controlled_1.csv", "observations_controlled_2.csv"),
        ImportOptions(
            servo="phi*",
            pose="x1,y1,z1,x2,y2,z2,x3,y3,z3",
            rate=100,
            servo_unit="deg",
            pose_unit="m",
            fill_held=True,
        ),
    ),
    "continuum": (
        ("tdcr_sysid_20260511-183002_train.csv", "tdcr_sysid_20260511-183002_val.csv"),
        ImportOptions(servo="servo_*", pose="tip_*", time="timestamp", servo_unit="mm", pose_unit="mm"),
    ),
}


def measure(*, quick: bool) -> list[Row]:
    samples = SAMPLES // 5 if quick else SAMPLES
    train, test = (load_data([paper_recording(seed, samples=samples)]) for seed in (TRAINING_SEED, TEST_SEED))
    ours = _train(train, Settings(steps=1000 if quick else None))
    paper = _train(train, Settings(Method(), 300 if quick else None))
    return [
        Row.ratio_of(
            f"Prediction RMSE, mock finger, {task.name}",
            "mrad",
            _error(ours.predict, test, task),
            "paper recipe",
            _best_paper_error(paper, test, task),
            at_most=0.5,
        )
        for task in _tasks(train)
    ]


def measure_real(folder: Path, *, quick: bool) -> Iterator[Row]:
    for name, (files, options) in REAL_SETS.items():
        paths = [folder / name / file for file in files]
        train, test = (load_data([convert(path, open_source(path, options), options)]) for path in paths)
        ours = _train(train, Settings(steps=500 if quick else None))
        paper = _train(train, Settings(Method(), 300 if quick else REAL_STEPS))
        fitting, tuning = (take(train.trials, spans) for spans in split(train.trials, DEFAULT_SHARES))
        for task in _tasks(train):
            measure, error = f"Prediction RMSE, {name}, {task.name}", _error(ours.predict, test, task)
            if arx := Arx.fit(fitting, tuning, task):
                yield Row.ratio_of(measure, "mm", error, "linear ARX", _error(arx, test, task), at_most=1)
            yield Row.ratio_of(
                measure, "mm", error, "paper recipe", _best_paper_error(paper, test, task), at_most=0.9
            )


def _train(data: DataSet, settings: Settings) -> Field:
    return Field(build_model(data, settings))


def _tasks(data: DataSet) -> list[Task]:
    return [task for task in standard_tasks(usual_step(data.trials)) if not task.thinned]


def _error(predict: Predictor, test: DataSet, task: Task) -> float:
    return 1000 * rmse(errors(predict, windows(test.trials, task, limit=WINDOWS)))


def _best_paper_error(paper: Field, test: DataSet, task: Task) -> float:
    modes: list[dict[str, Any]] = [{"substeps": 1}, {"anchor": "moving"}, {"anchor": "held"}]
    return min(_error(partial(paper.predict, **mode), test, task) for mode in modes)
