"""`jfm eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jfm_rt.cli import JsonOption

COLUMNS = {"model": "Model", "constant_jacobian": "Constant Jacobian", "no_motion": "No motion"}


def command(
    model: Annotated[Path, typer.Argument(help="A model from `jfm train`.")],
    recordings: Annotated[list[Path], typer.Argument(help="Recordings that it was not trained on.")],
    as_json: JsonOption = False,
) -> None:
    """Show a model's prediction errors beside those of a constant Jacobian and of no motion."""
    import json

    from jfm_rt.field.model import load_field
    from jfm_training.evaluation import evaluate

    result = evaluate(load_field(model), recordings)
    if as_json:
        print(json.dumps(result))
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from jfm_training.evaluation import shown_unit

    unit, factor = shown_unit(result["unit"])
    console, tasks = Console(markup=False, emoji=False, highlight=False), result["tasks"]

    def cell(value: float | None) -> str:
        return "diverged" if value is None else f"{value * factor:#.4g}"

    def table(title: str, headers: list[str], rows: list[list[str]]) -> None:
        shown = Table(title, *(Column(header, justify="right") for header in headers), box=box.SIMPLE_HEAD)
        for row in rows:
            shown.add_row(*row)
        console.print(shown)

    console.print(f"The {result['recipe']} recipe on {result['rows']:,} rows.")
    if result["rows_left_out"]:
        console.print(f"{result['rows_left_out']:,} rows are left out, as the model met them in training.")
    if result["validation_rows_only"]:
        console.print("Only its validation rows remain, which flatter it a little. Use another recording.")
    rows = [
        [name, *(cell(task[key]["rmse"]) if key in task else "-" for key in COLUMNS)]
        for name, task in tasks.items()
    ]
    table(f"RMSE [{unit}]", list(COLUMNS.values()), rows)
    dense = {name: task["model"]["per_channel"] for name, task in tasks.items() if "thinned" not in name}
    rows = [[name, *map(cell, values)] for name, *values in zip(result["pose_names"], *dense.values())]
    table("Model, by channel", list(dense), rows)
