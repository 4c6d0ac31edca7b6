"""`jfm eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jfm_rt.cli import JsonOption

BASELINES = {"constant_jacobian": "Constant Jacobian", "no_motion": "No motion"}


def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL... RECORDING...",
            help="Models from `jfm train`, and recordings that they were not trained on.",
        ),
    ],
    as_json: JsonOption = False,
) -> None:
    """Show models' prediction errors on the same rows, beside a constant Jacobian's and no motion's."""
    import json

    from jfm_rt.field.model import load_field
    from jfm_rt.file_kinds import Kind, kind_of
    from jfm_training.evaluation import FORMAT_VERSION, evaluate_all

    models = [path for path in files if kind_of(path) is Kind.MODEL or path.suffix == ".onnx"] or files[:1]
    recordings = [path for path in files if path not in models]
    results = evaluate_all({str(path): load_field(path) for path in models}, recordings)
    if not as_json:
        _show(results)
    elif len(models) == 1:
        print(json.dumps(results[str(models[0])]))
    else:
        print(json.dumps({"format_version": FORMAT_VERSION, "models": results}))


def _show(results: dict[str, dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from jfm_training.evaluation import shown_unit

    first, several = next(iter(results.values())), len(results) > 1
    unit, factor = shown_unit(first["unit"])
    console = Console(markup=False, emoji=False, highlight=False)
    # Paths are too long for the heads of columns.
    labels = [f"Model {i + 1}" if several else "Model" for i in range(len(results))]

    def cell(value: float | None) -> str:
        return "diverged" if value is None else f"{value * factor:#.4g}"

    def table(title: str, headers: list[str], rows: list[list[str]]) -> None:
        shown = Table(title, *(Column(header, justify="right") for header in headers), box=box.SIMPLE_HEAD)
        for row in rows:
            shown.add_row(*row)
        console.print(shown)

    for label, (name, result) in zip(labels, results.items()):
        about = f"{label} ({name}): the" if several else "The"
        console.print(
            " ".join([f"{about} {result['recipe']} recipe on {first['rows']:,} rows.", *result["remarks"]])
        )
    for remark in first["recording_remarks"]:
        console.print(remark)
    if first["rows_left_out"]:
        who = "a model" if several else "the model"
        console.print(f"{first['rows_left_out']:,} rows are left out, as {who} met them in training.")
    if first["validation_rows_only"]:
        console.print(
            "Only validation rows remain, which flatter their model a little. Use another recording."
        )
    rows = [
        [
            name,
            *(cell(result["tasks"][name]["model"]["rmse"]) for result in results.values()),
            *(cell(task[key]["rmse"]) if key in task else "-" for key in BASELINES),
        ]
        for name, task in first["tasks"].items()
    ]
    forecasts = [result["forecast"] for result in results.values()]
    if scored := next(filter(None, forecasts), None):
        own = (cell(each["model"]["rmse"]) if each else "-" for each in forecasts)
        rows.append(
            [f"{scored['horizon_s']:.2g} s from commands", *own, "-", cell(scored["no_motion"]["rmse"])]
        )
    table(f"RMSE [{unit}]", [*labels, *BASELINES.values()], rows)
    for label, result in zip(labels, results.values()):
        tasks = result["tasks"].items()
        dense = {name: task["model"]["per_channel"] for name, task in tasks if "thinned" not in name}
        rows = [[name, *map(cell, values)] for name, *values in zip(first["pose_names"], *dense.values())]
        table(f"{label}, by channel", list(dense), rows)
