"""What a tendon's loads have shown of its length, against which a snap is judged."""

import math
from collections.abc import Sequence

HELD_S = 0.1  # a load that lasts this long is no bump of the gears
USUAL_S = 3.0


class Proof:
    """Where a tendon last proved whole. At first that was in calibration, with all joints at rest.

    Attributes:
        anchor: Its anchor then [rad].
        joints: The rig's joint angles then [rad].
        unseen_wear: By how much it may have lengthened since, without having snapped [rad].
        first_anchor: Its anchor when it first held a load in this run, if it has.
    """

    def __init__(self, rest: Sequence[float], unseen_wear: float) -> None:
        self.anchor, self.joints, self.unseen_wear = 0.0, rest, unseen_wear
        self.first_anchor: float | None = None
        self._usual_anchor, self._due = 0.0, -math.inf
        self._next: tuple[float, Sequence[float]] | None = None

    def hold(self, anchor: float, joints: Sequence[float], time: float, dt: float) -> None:
        """Take each sample in which it holds a load."""
        # A wrong reading must not make the cord look short, so the last seconds have to agree.
        self._usual_anchor += dt / USUAL_S * (anchor - self._usual_anchor)
        if time > self._due:
            if self.first_anchor is None:
                self.first_anchor = anchor
            # The servo feels a snapped tendon for a moment longer, so each load vouches for the one before.
            if self._next:
                self.accept(*self._next)
            self._next, self._due = (max(anchor, self._usual_anchor), joints), time + HELD_S

    def accept(self, anchor: float, joints: Sequence[float]) -> None:
        """It is whole at this length."""
        self.anchor, self.joints, self.unseen_wear, self._next = anchor, joints, 0.0, (anchor, joints)
