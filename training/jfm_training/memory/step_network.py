"""The field's one network: linear models of a step, on the memory, the delay line and two learned maps."""

import numpy as np
import torch
from torch import Tensor, nn

from jfm_rt.arrays import Array
from jfm_rt.field.stepping import JITTER, Stepper
from jfm_training.memory.correction import Correction
from jfm_training.memory.sequences import FOLDS
from jfm_training.memory.servo_map import ServoMap
from jfm_training.memory.static_map import StaticMap

EXTRAS = 6  # share, two ages, spacing, with goal, short history
DENSE, SHORT, SPARSE = HISTORIES = range(3)
# The servo map also predicts these lags of the pose. What it misses of them is the recent past of its error.
EXPECTED_LAGS = [1, 2, 3]


class StepNetwork(nn.Module):
    """`Stepper` rows to [Δx | the servo map's pose]. Layer and buffer names are keys in model files.

    `linear` (features, variants, histories, spans, d) holds a model for callers without goals and with, for
    each span, and for three kinds of history: dense, shorter than the delay line, and as sparse as the step.
    The first span has no sparse history; that model takes the later steps of a rollout.
    """

    linear: Tensor
    usual_levels: Tensor
    usual_jump: Tensor

    def __init__(self, stepper: Stepper, centres: int) -> None:
        super().__init__()
        self._memory = memory = stepper.memory
        self._takes_goals = stepper.takes_goals
        m, d, spec, taps, spans = memory.m, memory.d, memory.spec, stepper.params.taps, len(stepper.spans)
        servo_plays, pose_plays = ([len(p.mix) for p in each] for each in (spec.servo_plays, spec.pose_plays))
        moves, servos = m + sum(servo_plays) + stepper.bends, len(memory.of_servos)
        self._sizes = [memory.width, m, moves, spans, EXTRAS, servos, taps * stepper.delayed]
        self.input_width = sum(self._sizes)
        pose_lags = np.arange(memory.lags.start, memory.lags.stop).reshape(-1, m + d)[:, m:]
        self.expected = np.r_[m : m + d, pose_lags[EXPECTED_LAGS].ravel()]  # what the map predicts of M
        self.jump = slice(int(pose_lags[0, 0]), int(pose_lags[0, 0]) + d)
        self._sparse = torch.tensor(np.log(stepper.spans[1:] / (JITTER * stepper.spans[0]))).float()
        self.static, self.servo = StaticMap(m, d, centres), ServoMap(servos, 1 + len(EXPECTED_LAGS), d)

        # The columns of `features` as blocks that share a ridge strength, each with the words that pick it.
        blocks = [("", d), ("", d), ("arx", m), *(("", n) for n in [*servo_plays, stepper.bends])]
        blocks += [("arx", 1), ("arx", m), ("arx", d), ("arx goal", m), ("arx goal", m)]
        blocks += [("", n) for n in [m, d] * len(spec.lags_s) + servo_plays + pose_plays]
        blocks += [("goal", m)] * len(spec.goal_lags_s) + [("", d)] * (3 + len(EXPECTED_LAGS))
        self._words = [words for words, size in blocks for _ in range(size)]
        groups = np.repeat(np.arange(len(blocks)), [size for _, size in blocks])
        # The delay line has a strength for each signal and octave of delay, which sets its order softly.
        signal = np.repeat([0, 1, 2], [m, d, m])[: stepper.delayed]
        octave = np.log2(np.arange(1, taps + 1)).astype(int)
        self.groups = np.r_[groups, (len(blocks) + 3 * octave[:, None] + signal).ravel()]
        self._words += [("arx tap", "arx tap", "arx tap goal")[each] for each in signal] * taps

        self.register_buffer(
            "linear", torch.zeros(len(self.groups), 1 + stepper.takes_goals, len(HISTORIES), spans, d)
        )
        self.linear[d : 2 * d] = torch.eye(d)[:, None, None, None]  # until fitted, a step follows the map
        self._outputs = self.linear[0, ..., 0].numel(), d
        self.untapped = int(np.sum(~self.columns("tap")))  # how many features come before the delay line's
        self.correction = Correction(tuple(self.linear.shape[1:4]), self.untapped + d, d)
        self.register_buffer("usual_levels", torch.zeros(m + d))
        self.register_buffer("usual_jump", torch.ones(d))

    def columns(self, word: str) -> Array:
        """Which features belong to an "arx" model, are a "tap", or need a "goal"."""
        return np.array([word in words for words in self._words])

    def features(self, rows: Tensor, static: Tensor, fold: Tensor) -> tuple[Tensor, Tensor]:
        """The linear models' inputs, and the servo map's pose after the step.

        Args:
            static: The static map's poses before and after the step, shape (2, B, d).
            fold: One-hot, the fold that the servo map is to be blind to, shape (FOLDS + 1, B, 1).
        """
        past, new_goal, move, _, extras, after, taps = torch.split(rows, self._sizes, dim=1)
        memory, d = self._memory, self._memory.d
        before = past[:, memory.of_servos.tolist()]
        servo, next_servo = ((fold * self.servo(each)).sum(dim=0) for each in (before, after))
        mapped, next_mapped = static[0] + servo[:, :d], static[1] + next_servo[:, :d]
        q, x, jump, share = past[:, memory.servos], past[:, memory.pose], past[:, self.jump], extras[:, :1]
        drift = [
            torch.ones_like(share),
            past[:, : memory.pose.stop] - self.usual_levels,
            past[:, memory.goal] - q,
            new_goal,
            past[:, memory.signals :],
            x - static[0],
            x - mapped,
            past[:, self.expected[d:].tolist()] - servo[:, d:],
            jump - jump.clamp(-self.usual_jump, self.usual_jump),  # so that a bad sample can be taken back
            taps,
        ]
        moves = [static[1] - static[0], next_mapped - mapped, move]
        return torch.cat([*moves, share * torch.cat(drift, dim=1)], dim=1), next_mapped

    def forward(self, rows: Tensor) -> Tensor:
        past, _, _, spans, extras, after, _ = torch.split(rows, self._sizes, dim=1)
        static = torch.stack([self.static(each[:, self._memory.servos])[-1] for each in (past, after)])
        features, mapped = self.features(rows, static, torch.eye(FOLDS + 1)[-1, :, None, None])
        share, age, _, spacing, with_goal, short = torch.split(extras, 1, dim=1)
        late = (age > 0).float() * (1 - short)
        sparse = spans * torch.cat([late, (spacing / self._sparse).clamp(max=1)], dim=1)
        weights = torch.cat([(1 - short) * (spans - sparse), short * (spans - sparse), sparse], dim=1)
        if self._takes_goals:
            weights = torch.cat([(1 - with_goal) * weights, with_goal * weights], dim=1)
        changes = (features @ self.linear.flatten(1)).reshape(-1, *self._outputs)
        change = (weights[:, :, None] * changes).sum(dim=1)
        correction = self.correction(torch.cat([features[:, : self.untapped], change], dim=1), weights)
        return torch.cat([change + share * correction, mapped], dim=1)
