"""`jfm train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jfm_rt.cli import JsonOption, OverwriteOption, SeedOption, as_options
from jfm_rt.errors import BadInput


def command(
    recordings: Annotated[list[Path], typer.Argument(help="Recordings of one finger or hand.")],
    out: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="The model to write.")],
    recipe: Annotated[
        Literal["default", "paper", "pointwise"] | None,
        typer.Option(help="Our own field, the paper's JFM, or its pointwise baseline."),
    ] = None,
    backbone: Annotated[
        Literal["transformer", "lstm"] | None,
        typer.Option(help="For paper and pointwise.", show_default="transformer"),
    ] = None,
    consistency: Annotated[
        float | None, typer.Option(min=0, max=1e6, help="For paper: λ_cons of Eq. 5.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="Shorten the recipe's schedule.")
    ] = None,
    seed: SeedOption = 42,
    parent: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="A model to refresh.")
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Learn a Jacobian field from recordings. The same command resumes a paper's recipe that was stopped."""
    import json
    from dataclasses import replace

    from jfm_rt.field.model import load_field
    from jfm_rt.files import check_output
    from jfm_tools.progress import progress_bar
    from jfm_tools.prompts import say
    from jfm_training.evaluation import shown_unit
    from jfm_training.loading import load_data
    from jfm_training.paper.method import Method
    from jfm_training.training import Settings, method_of, train

    check_output(out, overwrite=overwrite)
    if out.exists() and any(path.exists() and out.samefile(path) for path in recordings):
        raise BadInput(f"--out would replace the recording {out}. Choose another name.")
    method = method_of(load_field(parent)) if parent else None
    if recipe is not None:
        method = None if recipe == "default" else replace(method or Method(), flow=recipe == "paper")
    if (backbone and not method) or (consistency is not None and not (method and method.flow)):
        raise BadInput(
            "--backbone needs --recipe paper or pointwise, and --consistency needs --recipe paper."
        )
    if method:
        weight = method.consistency if consistency is None else consistency
        method = Method(backbone or method.backbone, method.flow, weight)
    data = load_data(recordings)
    with progress_bar("Training") as show:
        field = train(
            data,
            out,
            Settings(method, steps, seed),
            parent=parent,
            progress=lambda done, total, _: show(done, total, ""),
        )
    info, judged = field.info, field.info.assessment
    assert judged
    conversions = info.provenance["conversions"]
    if as_json:
        summary = {"model": str(out), "sha256": field.sha256, "recipe": info.recipe, "rows": data.rows}
        summary |= {"trials": len(data.trials), "fingers": info.provenance["fingers"]}
        print(
            json.dumps(summary | judged.model_dump() | {"unit": info.pose_unit, "conversions": conversions})
        )
        return
    for conversion in conversions:
        say(conversion)
    say(f"Wrote {out}: the {info.recipe} recipe on {data.rows:,} rows, with {data.channels}.")
    unit, factor = shown_unit(info.pose_unit)
    model, constant, still = (
        f"{factor * error:.4g}" if factor == 1 else f"{factor * error:.1f}"
        for error in (judged.rmse, judged.constant_jacobian_rmse, judged.no_motion_rmse)
    )
    say(
        f"On held-out rows it predicts the next {judged.horizon_s:.2g} s to {model} {unit} RMS "
        f"(a constant Jacobian: {constant}; no motion: {still})."
    )
    say(" ".join([f"Verdict: {judged.verdict}.", *judged.remarks]))
    if judged.verdict != "poor":
        try_out = f", or try it with `jfm run{as_options(model=out)} --target wave`" if info.origin else ""
        say(f"Next: test it on another recording with `jfm eval`{try_out}.")
