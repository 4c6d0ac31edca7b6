"""The person at the bench, as set-up sees them."""

from typing import Literal, Protocol

Chore = Literal["plug", "unplug", "restart-gloves"]


class Operator(Protocol):
    def say(self, text: str) -> None: ...

    def ask(self, question: str, default: str) -> str: ...

    def confirm(self, question: str) -> None:
        """Raises if the answer is no."""

    def do(self, chore: Chore, instruction: str) -> None:
        """Returns once it is done; raises if nobody is there to do it."""
