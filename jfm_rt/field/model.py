"""Loads a model file, and predicts with it."""

import copy
import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jfm_rt.arrays import Array
from jfm_rt.errors import BadInput
from jfm_rt.field.base import Anchor, FingerField
from jfm_rt.field.converted import ConvertedField
from jfm_rt.field.info import FORMAT_VERSION, METADATA_KEY, FingerInfo, ModelInfo, port_name
from jfm_rt.field.mechanics_field import MechanicsField
from jfm_rt.field.memory_field import MemoryField
from jfm_rt.field.network import Network
from jfm_rt.field.paper import PaperField
from jfm_rt.file_kinds import Kind, check_kind
from jfm_rt.files import parse
from jfm_rt.rig.origin import Conversion

if TYPE_CHECKING:
    from onnx.utils import Extractor

MAX_MODEL_BYTES = 256 << 20
REMEMBERED_STEPS = 500  # no field remembers more training steps
REMEDY = "Make a model with `jfm train`."
KINDS: dict[str, Callable[[FingerInfo, Callable[[str], Network]], FingerField]] = {
    "paper": PaperField,
    "memory": MemoryField,
    "mechanics": MechanicsField,
}


class Field:
    """A learned Jacobian field, or one for each finger of a hand."""

    def __init__(self, content: bytes, *, source: object = "The model") -> None:
        import onnx.utils  # the loop's process is sent a field ready made, and starts sooner without this

        self.sha256 = hashlib.sha256(content).hexdigest()
        try:
            model = onnx.load_model_from_string(content)
            metadata = json.loads({entry.key: entry.value for entry in model.metadata_props}[METADATA_KEY])
            self.info = parse(ModelInfo, metadata, source=source, version=FORMAT_VERSION, remedy=REMEDY)
            if any(tensor.data_location == tensor.EXTERNAL for tensor in model.graph.initializer):
                raise ValueError("it refers to other files")
            tensors = map(onnx.numpy_helper.to_array, model.graph.initializer)
            if not all(np.isfinite(values).all() for values in tensors):
                raise ValueError("its weights hold NaN")
            extractor = onnx.utils.Extractor(model)
            self.fingers = [
                KINDS[finger.kind](finger, partial(_network, extractor, i))
                for i, finger in enumerate(self.info.fingers)
            ]
            self._try_out()
        except BadInput:
            raise
        # protobuf and onnxruntime raise many classes with no common base.
        except Exception as error:
            cause = "it has no jfm-rt metadata" if error.args == (METADATA_KEY,) else error
            raise BadInput(f"{source} is not a usable model: {cause}. {REMEDY}") from error

    def predict(
        self,
        t: ArrayLike,
        q: ArrayLike,
        x: ArrayLike,
        *,
        substeps: int | None = None,
        anchor: Anchor = "moving",
        goal: ArrayLike | None = None,
    ) -> Array:
        """The poses of rows K..N-1, shape (N - K, d). All arrays may share one leading batch axis.

        Args:
            t: Row times in [s], rising but not necessarily evenly, shape (N,).
            q: Measured servo positions, shape (N, m).
            x: The poses of the first K < N rows, shape (K, d).
            substeps: Steps per row; 1 is pointwise (Eq. 6). By default the field integrates (Eq. 7).
            anchor: Whether the paper's (x_t, q_t) moves along with each substep, or is held over the row.
            goal: Servo commands, shape (N, m), for a field that was trained with them.
        """
        times, servos, known = (np.asarray(values, dtype=float) for values in (t, q, x))
        goals = None if goal is None else np.asarray(goal, dtype=float)
        self._check(times, servos, known, goals)
        if anchor not in ("moving", "held") or (substeps is not None and substeps < 1):
            raise BadInput('predict needs anchor="moving" or "held", and substeps of 1 or more.')
        batched = times.ndim == 2
        if not batched:
            times, servos, known = times[None], servos[None], known[None]
            goals = None if goals is None else goals[None]
        poses = np.empty((len(times), times.shape[1] - known.shape[1], known.shape[2]))
        for info, finger in zip(self.info.fingers, self.fingers):
            poses[..., info.pose] = finger.predict(
                times,
                servos[..., info.servos],
                known[..., info.pose],
                substeps=substeps,
                anchor=anchor,
                goal=None if goals is None else goals[..., info.servos],
            )
        return poses if batched else poses[0]

    def jacobian(self, t: ArrayLike, q: ArrayLike, x: ArrayLike) -> Array:
        """∂x/∂q at the end of a history, shape (d, m), for a motion that is slow and goes on.

        Args:
            t: Row times in [s], rising, shape (N,). One row will do.
            q: Measured servo positions, shape (N, m).
            x: Poses, shape (N, d).
        """
        times, servos, poses = (np.asarray(values, dtype=float) for values in (t, q, x))
        m, d = len(self.info.servo_names), len(self.info.pose_names)
        if (
            times.ndim != 1
            or not times.size
            or (servos.shape, poses.shape) != ((times.size, m), (times.size, d))
        ):
            raise BadInput(
                f"jacobian needs t (N,), q (N, {m}) and x (N, {d}) with N > 0; "
                f"it was given t {times.shape}, q {servos.shape} and x {poses.shape}."
            )
        _check_values("jacobian", times, servos, poses)
        jacobian, steps = np.zeros((d, m)), np.diff(times, prepend=times[0])
        for info, finger in zip(self.info.fingers, self.fingers):
            query, recent = finger.query(), times >= times[-1] - REMEMBERED_STEPS * info.step_s
            for row in zip(steps[recent], servos[recent][:, info.servos], poses[recent][:, info.pose]):
                jacobian[np.ix_(info.pose, info.servos)] = query(*(each.tolist() for each in row))
        return jacobian

    @property
    def knows_commands(self) -> bool:
        """Whether it has learnt what goals do, as the predictive controller needs."""
        return all(finger.mechanics for finger in self.fingers)

    def converted(self, conversion: Conversion) -> "Field":
        """This model, for the servo positions that `conversion` makes of its own."""
        order = conversion.order
        if order == sorted(order) and (conversion.scale == 1).all():
            return self
        field = copy.copy(self)
        field.fingers = [
            ConvertedField(finger, conversion, sorted(order.index(i) for i in finger.info.servos))
            for finger in self.fingers
        ]
        names, fingers = [self.info.servo_names[i] for i in order], [each.info for each in field.fingers]
        field.info = self.info.model_copy(update={"servo_names": names, "fingers": fingers})
        return field

    def _check(self, t: Array, q: Array, x: Array, goal: Array | None) -> None:
        m, d = len(self.info.servo_names), len(self.info.pose_names)
        if (
            t.ndim not in (1, 2)
            or not t.size
            or q.shape != (*t.shape, m)
            or (goal is not None and goal.shape != q.shape)
            or x.ndim != q.ndim
            or (x.shape[:-2], x.shape[-1]) != (t.shape[:-1], d)
            or not 0 < x.shape[-2] < t.shape[-1]
        ):
            raise BadInput(
                f"predict needs t (N,), q and goal (N, {m}), and x (K, {d}) with 0 < K < N; "
                f"it was given t {t.shape}, q {q.shape} and x {x.shape}."
            )
        _check_values("predict", t, q, x, goal)

    def _try_out(self) -> None:
        """Damaged weights must show now, not once torque is on."""
        q, x = np.zeros((2, len(self.info.servo_names))), np.zeros((1, len(self.info.pose_names)))
        for finger in self.info.fingers:
            q[:, finger.servos], x[0, finger.pose] = finger.servo_range, np.mean(finger.pose_range, axis=0)
        if not np.isfinite(self.predict([0.0, self.info.fingers[0].step_s], q, x)).all():
            raise ValueError("it predicts NaN")


def _check_values(caller: str, t: Array, *others: Array | None) -> None:
    if not all(np.isfinite(values).all() for values in (t, *others) if values is not None):
        raise BadInput(f"{caller} was given NaN or infinity. Drop those rows.")
    if (np.diff(t) <= 0).any():
        raise BadInput(f"{caller} needs times that rise from row to row. Sort the rows and drop repeats.")


def _network(extractor: "Extractor", finger: int, name: str) -> Network:
    graph = extractor.extract_model([port_name(finger, name, "input")], [port_name(finger, name, "output")])
    return Network(graph.SerializeToString())


def load_field(path: str | Path) -> Field:
    """Open a model written by `jfm train`. Nothing in the file is run but its ONNX operators."""
    path = Path(path)
    check_kind(path, "a model", Kind.MODEL)
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise BadInput(f"{path} is over {MAX_MODEL_BYTES >> 20} MiB, too large for a model. {REMEDY}")
        return Field(path.read_bytes(), source=path)
    except OSError as error:
        raise BadInput(f"Cannot read the model {path}: {error.strerror}. {REMEDY}") from error
