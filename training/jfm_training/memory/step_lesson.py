"""Teaches the field single steps of mixed lengths, and the steps of its own rollouts.

Rollouts are run without gradients. Each state that they reach, drift and all, becomes an example whose answer
is the true next pose, so the field learns to come back from its own errors.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from jfm_rt.arrays import Array
from jfm_rt.field.stepping import Cursor, Stepper
from jfm_training.memory.layers import tensor
from jfm_training.memory.step_network import StepNetwork
from jfm_training.memory.table import Remembered, Table

ROLLOUT_S = 2.0
ROLLOUT_STEPS = (8, 200)  # least and most
DENSE, THINNED, ROLLOUTS, STRIDING_ROLLOUTS = 0.52, 0.14, 0.26, 0.08  # shares of the examples
WARM_ROWS = 16  # after a random cut, the linear model waits for the memory to see this many rows
VALIDATION_ROWS, VALIDATION_ROLLOUTS = 4000, 96
FORGOTTEN = 0.01
SHORT_ROLLOUT = 8
LATE_TRUSTS = ((1.0, 0.0), (0.2, 0.6), (0.0, 0.0))  # soon, late or never; the first is trained
SETTLED_S = 0.16  # long enough for a finger to follow, and short enough for J to be local


class StepLesson:
    weight_decay = 0.03  # more, and rollouts lose the exact map from servos to pose

    def __init__(self, stepper: Stepper, train: Table, validation: Table, *, seed: int) -> None:
        self._stepper, self._train, self._validation = stepper, train, validation
        self.network = StepNetwork(stepper)
        self._strides = np.round(stepper.spans / stepper.spans[0]).astype(int).tolist()
        self._rollout_steps = int(np.clip(ROLLOUT_S / stepper.spans[0], *ROLLOUT_STEPS))
        self._random = np.random.default_rng(seed)
        held = validation.remember(stepper.memory, self._random).warm(WARM_ROWS)
        self._held = held[self._random.permutation(len(held))[:VALIDATION_ROWS]]
        self._held_steps = [self._steps(validation, self._held, stride) for stride in self._strides]

    def start_linear(self, *, fresh: bool = True) -> None:
        """Fit the linear models, or if the network is not `fresh`, correct them."""
        remembered = self._train.remember(self._stepper.memory, self._random).warm(WARM_ROWS)
        # The past of a smooth motion predicts it with no help from Δq. A few rows with no past pin J down.
        remembered.memory[:: round(1 / FORGOTTEN), self._stepper.memory.signals :] = 0
        for span, stride in enumerate(self._strides):
            steps = self._steps(self._train, remembered, stride)
            if fresh and not span:
                self.network.set_whitening(steps[0])
            self.network.fit_span(span, *steps, with_goal=self._train.with_goal, fresh=fresh)

    def draw(self, teacher: StepNetwork, count: int, random: np.random.Generator) -> Sequence[Tensor]:
        self.network.trust[:], self.network.late_trust[:, 0] = 1.0, tensor(np.array(LATE_TRUSTS[0]))
        table, long = self._train, int(random.choice(self._strides[1:]))
        dense = table.remember(self._stepper.memory, random)

        def some(known: Remembered, share: float) -> Remembered:
            return known[random.integers(len(known), size=1 + int(count * share))]

        starts = some(dense, DENSE)
        strides = np.round(self._strides[-1] ** random.uniform(-0.15, 1, len(starts))).astype(int)
        parts = [(*self._steps(table, starts, strides), 0.0)]
        for stride in self._strides[1:]:
            thinned = table.remember(self._stepper.memory, random, thinning=stride)
            parts.append((*self._steps(table, some(thinned, THINNED / len(self._strides[1:])), stride), 0.0))
        for stride, share in ((1, ROLLOUTS), (long, STRIDING_ROLLOUTS)):
            steps = max(self._rollout_steps // stride, ROLLOUT_STEPS[0])
            for rows, change, _ in self._rollouts(teacher, table, some(dense, share / steps), stride, steps):
                # Far into a rollout the change needed is large, and must not drown the single steps.
                parts.append((rows, change, float(np.median(np.mean(change**2, axis=1))) / 4))
        scale = np.concatenate([np.sqrt(self.network.usual_miss(rows) + drift) for rows, _, drift in parts])
        return [tensor(np.concatenate([part[i] for part in parts])) for i in (0, 1)] + [tensor(scale)]

    def misses(self, *batch: Tensor) -> Tensor:
        rows, change, scale = batch
        misses: Tensor = (self.network(rows) - change) / scale
        return misses

    def errors(self, network: StepNetwork) -> Array:
        """Validation RMS error of a step at each span, then of short and of whole rollouts.

        Sets how far `network` is trusted, to whatever does best on these rows.
        """
        steps = [_rms(miss) for miss in self._weigh(network)]
        starts = self._held[np.arange(len(self._held))[:VALIDATION_ROLLOUTS]]
        errors = {}
        for late_trust in LATE_TRUSTS:
            network.late_trust[:, 0] = tensor(np.array(late_trust))
            misses = [
                miss for *_, miss in self._rollouts(network, self._validation, starts, 1, self._rollout_steps)
            ]
            errors[late_trust] = [_rms(np.concatenate(part)) for part in (misses[:SHORT_ROLLOUT], misses)]
        best = min(errors, key=lambda late_trust: math.prod(errors[late_trust]))
        network.late_trust[:, 0] = tensor(np.array(best))
        return np.array(steps + errors[best])

    def jacobians(self) -> tuple[Array, Array]:
        """Memories (n, W), and the network's ∂x/∂q there (n, d m) over a step that lets the finger follow."""
        stepper, random = self._stepper, np.random.default_rng(0)
        known = self._train.remember(stepper.memory, random)
        known = known[random.integers(len(known), size=VALIDATION_ROWS)]
        span = max(2, int(np.argmin(np.abs(np.log(stepper.spans / SETTLED_S)))))
        cursor = Cursor(known.memory, known.spacing, np.zeros(len(known)), np.zeros(len(known)))
        q, dt = self._train.q[known.rows], np.full(len(known), stepper.spans[span])
        columns = []
        for dq in np.diag(self.network.move_scale[span, : stepper.m].numpy() / 2):
            more, less = (_call(self.network, stepper.rows(cursor, q + way * dq, q, dt)) for way in (1, -1))
            columns.append((more - less) / (2 * dq.sum()))
        return known.memory, np.stack(columns, axis=2).reshape(len(known), -1)

    def _weigh(self, network: StepNetwork) -> list[Array]:
        """Trust the network at each span only as far as it helps on validation rows; return the misses."""
        network.trust[:] = 0
        linear = [_call(network, rows) for rows, _ in self._held_steps]
        network.trust[:] = 1
        added = [_call(network, rows) - base for (rows, _), base in zip(self._held_steps, linear)]
        misses = []
        for span, ((_, change), base, extra) in enumerate(zip(self._held_steps, linear, added)):
            # The least-squares factor, shrunk by its own uncertainty. Rows a few steps apart count as one.
            gains, sizes = np.sum((change - base) * extra, axis=1), np.sum(extra**2, axis=1)
            gain, doubt = max(gains.sum(), 1e-30), 8 * self._strides[span] * np.sum((gains - sizes) ** 2)
            trust = float(np.clip((gain - doubt / gain) / (sizes.sum() + 1e-30), 0, 1))
            network.trust[span] = trust
            misses.append(base + trust * extra - change)
        return misses

    def _steps(self, table: Table, starts: Remembered, stride: Array | int) -> tuple[Array, Array]:
        """Input rows and true pose changes of one step from each start. A trial's end shortens the step."""
        ends = np.minimum(starts.rows + stride, table.last[starts.rows])
        starts, ends = starts[ends > starts.rows], ends[ends > starts.rows]
        at = starts.rows
        rows = self._stepper.rows(
            _cursor(table, starts), table.q[ends], table.goal[at + 1], table.t[ends] - table.t[at]
        )
        return rows, table.x[ends] - table.x[at]

    def _rollouts(
        self, network: StepNetwork, table: Table, starts: Remembered, stride: int, steps: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Per step: input rows, the change that would reach the true pose, and the network's miss."""
        stepper, cursor, at = self._stepper, _cursor(table, starts), starts.rows
        for _ in range(steps):
            ends = np.minimum(at + stride, table.last[at])
            if not (going := ends > at).any():
                return
            step = table.q[ends], table.goal[np.minimum(at + 1, ends)], table.t[ends] - table.t[at]
            rows, needed = stepper.rows(cursor, *step), table.x[ends] - cursor.memory[:, stepper.pose]
            change = _call(network, rows)
            yield rows[going], needed[going], (change - needed)[going]
            cursor, at = stepper.step(cursor, change, *step), ends


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _cursor(table: Table, starts: Remembered) -> Cursor:
    """Every other start is shown its goals, since callers may or may not give them."""
    with_goal = table.with_goal & (np.arange(len(starts)) % 2 == 0)
    return Cursor(starts.memory, starts.spacing, np.zeros(len(starts)), with_goal)


@torch.no_grad()
def _call(network: StepNetwork, rows: Array) -> Array:
    change: Array = network(torch.from_numpy(rows)).numpy()
    return change
