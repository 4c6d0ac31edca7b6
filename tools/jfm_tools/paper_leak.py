"""What a field scores when evaluation is given x_τ: `python -m jfm_tools.paper_leak TRAIN.h5 TEST.h5`."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer

from jfm_rt.cli import SeedOption, launch, make_app
from jfm_rt.errors import BadInput, require_extra
from jfm_tools.progress import progress_bar
from jfm_training.data import split, take
from jfm_training.evaluation import shown_unit
from jfm_training.loading import load_data
from jfm_training.paper.method import Method
from jfm_training.recipe import TrainingJob
from jfm_training.study.experiments import PAPER_THRESHOLD
from jfm_training.tasks import rmse
from jfm_training.training import PAPER_SEED, PAPER_SHARES, check_enough

BASE_SHARE = 0.779  # of the paper's BASE errors lie under its threshold


def command(
    train: Path,
    test: Path,
    network: Annotated[
        Literal["probe", "transformer", "lstm"], typer.Option(help="The probe learns the leak in seconds.")
    ] = "probe",
    consistency: Annotated[
        float | None, typer.Option(min=0, max=1e6, help="Train JFM with this λ_cons.", show_default="BASE")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, max=10**6, show_default="3,000 for the probe, else 800 epochs")
    ] = None,
    triples: Annotated[bool, typer.Option("--triples", help="A token is three pose channels.")] = False,
    threshold: Annotated[
        float, typer.Option(min=0, help="Count errors under this, in rad or m.")
    ] = PAPER_THRESHOLD,
    seed: SeedOption = PAPER_SEED,
) -> None:
    """Train one field, and print its one-step errors with and without x_τ, which holds part of the answer."""
    require_extra("train", "torch")
    from jfm_training.paper.leak import diagnose

    data = load_data([train])
    tested = load_data([test], like=data.channels, align=False)
    training, validation, _ = (take(data.trials, spans) for spans in split(data.trials, PAPER_SHARES))
    check_enough(data, training, validation)
    if len(data.channels.fingers) > 1:
        raise BadInput(f"{train} holds several fingers. Use a recording of one.")
    if triples and len(data.channels.pose_names) % 3:
        raise BadInput(f"The pose channels of {train} do not come in threes. Leave out --triples.")
    backbone = Method.backbone if network == "probe" else network
    method = Method(backbone, flow=consistency is not None, consistency=consistency or 0.0)
    with progress_bar("Training") as show:
        job = TrainingJob(training, validation, seed, steps, progress=lambda done, of, _: show(done, of, ""))
        found = diagnose(
            job, tested.trials, method, probe=network == "probe", token_width=3 if triples else 1
        )

    unit, factor = shown_unit(data.channels.pose_unit)
    print(f"Test RMSE [{unit}]\n{'Steps':>8}{'Point':>10}{'given x_τ':>12}")
    for done, (point, leaked) in found.history.items():
        print(f"{done:8,}{factor * point:10.3f}{factor * leaked:12.3f}")
    print(f"\nAfter {found.best_step:,} steps, the best on the validation rows when evaluated as trained")
    print(f"{'':20}{'RMSE':>8}{f'Under {factor * threshold:g}':>12}{f'{BASE_SHARE:.1%} under':>14}")
    for name, error in found.errors.items():
        share, edge = (np.abs(error) < threshold).mean(), np.quantile(np.abs(error), BASE_SHARE)
        print(f"{name:20}{factor * rmse(error):8.3f}{share:12.1%}{factor * edge:14.3f}")


if __name__ == "__main__":
    app = make_app()
    app.command()(command)
    launch(app)
