"""`jfm bench`."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from jfm_rt.cli import JsonOption
from jfm_rt.errors import BadInput, require_extra

# Each is a module of jfm_tools.bench with a function `measure`. Those that time things come first.
TOPICS = (
    "speed",
    "bus",
    "timing",
    "training",
    "prediction",
    "tracking",
    "control",
    "fingers",
    "alarms",
    "calibration",
)


def command(
    topics: Annotated[
        list[str] | None, typer.Argument(help=f"Any of: {', '.join(TOPICS)}.", show_default="all")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="A folder with the public trunk and continuum sets, for prediction.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Short runs and trainings, to see that it works.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure accuracy and speed beside the peers, in one run of about an hour."""
    from dataclasses import asdict
    from importlib import import_module

    if unknown := set(topics or ()) - set(TOPICS):
        raise BadInput(f"There is no benchmark {min(unknown)!r}. Use any of: {', '.join(TOPICS)}.")
    if data and not data.is_dir():
        raise BadInput(f"There is no folder {data}. docs/figures.md says what it should hold.")
    for module in ("torch", "mink"):
        require_extra("bench", module)
    results = []
    for topic in topics or TOPICS:
        benchmark = import_module(f"jfm_tools.bench.{topic}")
        rows = benchmark.measure(quick=quick)
        if topic == "prediction" and data:
            rows += benchmark.measure_real(data, quick=quick)
        results += [{"topic": topic, "ratio": row.ratio} | asdict(row) for row in rows]
        if rows and not as_json:
            print(
                f"\n## {topic}\n\n| Measure | Ours | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|"
            )
            print(*(row.markdown() for row in rows), sep="\n", flush=True)
    if as_json:
        finite = [
            {k: None if v in (math.inf, -math.inf) or v != v else v for k, v in row.items()}
            for row in results
        ]
        print(json.dumps({"quick": quick, "rows": finite}, default=bool))
