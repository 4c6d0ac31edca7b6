"""The options of `jfm_rt.view`, for commands that must start without importing it."""

from pathlib import Path
from typing import Annotated

import typer

ViewOption = Annotated[bool, typer.Option("--view", help="Show the finger in 3-D, with plots, in Rerun.")]
ViewFileOption = Annotated[
    Path | None, typer.Option("--view-file", help="Save that view as an .rrd file, with no window.")
]
