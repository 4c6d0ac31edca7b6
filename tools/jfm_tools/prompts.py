"""The question that commands ask unless given --yes."""

import typer

from jfm_rt.errors import BadInput


def confirm(question: str) -> None:
    """Return only on a yes."""
    try:
        if typer.confirm(question, err=True):
            return
    except typer.Abort as error:
        raise BadInput(
            "\nNo answer, so nothing was changed. Give --yes to go on without being asked."
        ) from error
    raise BadInput("Nothing was changed.")
