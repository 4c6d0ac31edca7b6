"""From recordings to trials: only kept, finite, fresh rows, split at every gap."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from jfm_rt.arrays import interpolate
from jfm_rt.errors import BadInput
from jfm_rt.field.info import ModelInfo
from jfm_rt.field.matching import conversion_for
from jfm_rt.recording.format import Recording, RecordingInfo, read_recording
from jfm_rt.rig import Finger
from jfm_rt.rig.origin import Conversion, Misfit, Origin
from jfm_training.data import Trial, longest_step
from jfm_training.streams import mean_held

SLOW_GLOVE = 0.95  # the share of rows with a new pose, below which the glove sets the rows' times


@dataclass(frozen=True)
class ChannelLayout:
    """The names, units and fingers of the columns of q and x."""

    pose_names: list[str]
    servo_names: list[str]
    pose_unit: str
    servo_unit: str
    fingers: list[Finger]
    origin: Origin | None = field(default=None, compare=False, repr=False)  # whose spools q is of

    def __str__(self) -> str:
        return (
            f"servos {', '.join(self.servo_names)} [{self.servo_unit}] "
            f"and pose {', '.join(self.pose_names)} [{self.pose_unit}]"
        )

    @classmethod
    def of(cls, info: RecordingInfo, source: object) -> "ChannelLayout":
        """The rig groups channels into fingers; without one, all belong to a single finger."""
        origin = info.origin(source)
        whole = Finger("finger", list(range(len(info.servo_names))), [], list(range(len(info.pose_names))))
        fingers = origin.rig.fingers if origin else [whole]
        return cls(info.pose_names, info.servo_names, info.pose_unit, info.servo_unit, fingers, origin)


def channels_of(info: ModelInfo) -> ChannelLayout:
    return ChannelLayout(info.pose_names, info.servo_names, info.pose_unit, info.servo_unit, [])


def conversion_to(info: ModelInfo, channels: ChannelLayout) -> Conversion:
    """From a model's servo channels to those of a data set. Raises `Misfit` if there is none."""
    own = channels_of(info)
    if replace(own, servo_names=channels.servo_names, fingers=channels.fingers) != channels:
        raise Misfit(f"it has {own}, not {channels}")
    named = Conversion.by_name(info.servo_names, channels.servo_names)
    if channels.origin is None:
        return named
    found = conversion_for(info, channels.origin)
    columns = Conversion.by_name(channels.origin.rig.tendon_names, channels.servo_names).order
    return replace(found, order=named.order, scale=found.scale[columns])


@dataclass(frozen=True)
class DataSet:
    """What `train` learns from: the trials of one finger or hand, with their columns in one order."""

    channels: ChannelLayout
    trials: list[Trial]
    sources: list[str]
    date: str = ""  # when the newest recording began
    changes: list[str] = field(default_factory=list)  # what was converted to make the recordings agree
    doubts: list[str] = field(default_factory=list)  # how they may still disagree

    @property
    def rows(self) -> int:
        return sum(map(len, self.trials))


@dataclass
class _Part:
    """One recording, on its way into a data set."""

    name: str
    info: RecordingInfo
    channels: ChannelLayout
    trials: list[Trial]
    in_joints: list[Trial]  # the same with joint angles, if its pose is Euler angles


def load_data(
    recordings: Sequence[Path | Recording], *, like: ChannelLayout | None = None, align: bool = True
) -> DataSet:
    """The trials of all `recordings`, each once, converted to the rig of the newest or to `like`.

    With `align`, one whose zeros are clearly off is shifted to agree with the rest.
    """
    parts = [_read(item, number) for number, item in enumerate(recordings, 1)]
    if not parts:
        raise BadInput("Name at least one recording.")
    newest = max(parts, key=lambda part: (part.channels.origin is not None, _began(part.info)))
    wanted = like or newest.channels
    if wanted.origin is None:
        wanted = replace(wanted, origin=newest.channels.origin)
    changes: list[str] = []
    doubts = []
    for part in parts:
        conversion = _convert(part, wanted, changes)
        if conversion.doubt:
            doubts.append(f"{part.name} and {newest.name} may not be of one finger: {conversion.doubt}.")
            if conversion.unlike:
                raise BadInput(f"{doubts[-1].replace('may not be', 'are not')} Use recordings of one finger.")
    if align:
        changes += _align([part for part in parts if part.channels.origin], newest, wanted)
    trials = {trial.digest(): trial for part in parts for trial in part.trials}
    sources = [part.name for part in parts]
    return DataSet(wanted, list(trials.values()), sources, newest.info.started, changes, doubts)


def _read(item: Path | Recording, number: int) -> _Part:
    name, recording = (
        (f"recording {number}", item) if isinstance(item, Recording) else (item.name, read_recording(item))
    )
    channels, trials = ChannelLayout.of(recording.info, name), trials_of(recording, name)
    if not trials:
        raise BadInput(
            f"{name} has no kept trial with servo positions and poses. "
            "See what it holds with `jfm inspect`, and leave it out."
        )
    in_joints, joints = [], recording.datasets.get("hand_pose/joints")
    if channels.origin and channels.origin.rig.pose == "euler" and joints is not None:
        info = recording.info.model_copy(update={"pose_names": channels.origin.rig.joint_names})
        datasets = recording.datasets | {"hand_pose/pose": joints}
        in_joints = trials_of(replace(recording, info=info, datasets=datasets), name)
    return _Part(name, recording.info, channels, trials, in_joints)


def _began(info: RecordingInfo) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(info.started).timestamp()
    return -np.inf


def _convert(part: _Part, wanted: ChannelLayout, changes: list[str]) -> Conversion:
    """Bring its trials to the `wanted` channels and spools, and add to `changes` what that took."""
    found, remedy = part.channels, "Use recordings of the same finger."
    if found.origin and part.in_joints and sorted(wanted.pose_names) == sorted(found.origin.rig.joint_names):
        part.trials, found = part.in_joints, replace(found, pose_names=found.origin.rig.joint_names)
        changes.append(f"{part.name}: Its joint angles are used, in place of its Euler angles.")
    if (
        found.origin
        and wanted.origin
        and (found.origin.rig.pose, wanted.origin.rig.pose) == ("joints", "euler")
    ):
        remedy = 'Joint angles cannot be converted to pose = "euler": leave it out.'
    pairs = [(found.servo_names, wanted.servo_names), (found.pose_names, wanted.pose_names)]
    same_units = (found.servo_unit, found.pose_unit) == (wanted.servo_unit, wanted.pose_unit)
    if not same_units or any(sorted(have) != sorted(want) for have, want in pairs):
        raise BadInput(f"{part.name} has {found}, but {wanted} are needed. {remedy}")
    conversion = Conversion.by_name(found.servo_names, wanted.servo_names)
    if found.origin and wanted.origin:
        try:
            onto_rig = found.origin.to(wanted.origin)
        except Misfit as misfit:
            raise BadInput(f"{part.name} is from another rig than the rest: {misfit}. {remedy}") from misfit
        scale = onto_rig.scale[Conversion.by_name(wanted.origin.rig.tendon_names, wanted.servo_names).order]
        conversion = replace(onto_rig, order=conversion.order, scale=scale)
    elif wanted.origin:
        conversion.changes.append("It names no rig, so its spools and zeros are taken to be the same.")
    changes += [f"{part.name}: {' '.join(conversion.changes)}"] if conversion.changes else []
    pose = [found.pose_names.index(name) for name in wanted.pose_names]
    part.trials = [
        replace(trial.with_servos(conversion), x=trial.x[:, pose], recorded_as=trial.digest())
        for trial in part.trials
    ]
    return conversion


def _align(parts: list[_Part], newest: _Part, channels: ChannelLayout) -> list[str]:
    """Shift each to the zeros of the longest under the newest calibration, and say by how much."""
    if len(parts) < 2 or channels.origin is None:
        return []
    from jfm_training.zeros import find_shift  # scipy's optimiser is slow to import

    latest = [part for part in parts if part.info.calibration == newest.info.calibration]
    reference = max(latest, key=lambda part: (sum(map(len, part.trials)), _began(part.info)))
    radii, changes = dict(zip(channels.origin.rig.tendon_names, channels.origin.spool_radii_mm)), []
    for part in (part for part in parts if part is not reference):
        servos, pose = np.zeros(len(channels.servo_names)), np.zeros(len(channels.pose_names))
        # The taut points of a format 1 calibration are some tenths of a millimetre off.
        pair = [each.info.calibration or {} for each in (reference, part)]
        rough = pair[0] != pair[1] and any(each.get("format_version") == 1 for each in pair)
        for finger in channels.fingers:
            own = ([t.channels(finger.tendons, finger.pose) for t in p.trials] for p in (reference, part))
            if shift := find_shift(*own, expected=rough):
                servos[finger.tendons], pose[finger.pose] = shift
        if servos.any() or pose.any():
            part.trials = [replace(t.with_servos(servos.__add__), x=t.x + pose) for t in part.trials]
            shifts = [
                f"{name} {q * radii[name]:+z.1f} mm" for name, q in zip(channels.servo_names, servos) if q
            ]
            shifts += [f"{name} {np.degrees(x):+z.1f}°" for name, x in zip(channels.pose_names, pose) if x]
            changes.append(
                f"{part.name}: Its zeros are shifted to those of {reference.name} ({', '.join(shifts)})."
            )
    return changes


def trials_of(recording: Recording, source: str = "The recording") -> list[Trial]:
    """Rows stay as the loop saw them, so that no pose is ever mixed with a later one.

    Rows that only repeat a pose are dropped. Where that is common the glove is slower than the loop: the
    rest then move to the pose's own time, with the servo positions there and the mean goal until the next.
    """
    data, info = recording.datasets, recording.info
    if not all(name in data for name in ("timestamp", "joint_states/position", "hand_pose/pose")):
        return []
    t, q, x = (
        np.asarray(data[name], float) for name in ("timestamp", "joint_states/position", "hand_pose/pose")
    )
    if (q.shape, x.shape) != ((len(t), len(info.servo_names)), (len(t), len(info.pose_names))):
        raise BadInput(f"{source} has datasets that do not fit its channel names. Import or record it again.")
    goal = data.get("command/position")
    number = data.get("trial", np.zeros(len(t), int))
    usable = (number >= 0) & ~np.isin(number, [trial.number for trial in recording.trials if not trial.kept])
    usable &= np.isfinite(t) & np.isfinite(q).all(axis=1) & np.isfinite(x).all(axis=1)
    usable &= data.get("joint_states/fresh", True)
    usable &= ~recording.spoiled()
    commanded = np.zeros(len(t), bool) if goal is None else np.isfinite(goal).all(axis=1)
    if (usable & commanded).sum() > usable.sum() / 2:
        usable &= commanded
    else:
        goal = None

    pose_time, servo_time = (data.get(f"{group}/timestamp", t) for group in ("hand_pose", "joint_states"))
    rows = np.flatnonzero(usable & (np.diff(pose_time, prepend=-np.inf) != 0))
    if len(rows) < 2:
        return []
    age = 0.0
    if len(rows) < SLOW_GLOVE * usable.sum() and (np.diff(servo_time[usable]) >= 0).all():
        samples = np.flatnonzero(usable)[np.diff(servo_time[usable], prepend=-np.inf) > 0]
        age = float(np.mean((t - pose_time)[usable]))
        if goal is not None:
            goal, sent = np.array(goal, float), goal[usable]
            goal[rows] = mean_held(pose_time[rows], t[usable], sent)
        t, q = pose_time, interpolate(pose_time, servo_time[samples], q[samples])
    steps = np.diff(t[rows])
    breaks = ~((steps > 0) & (steps <= longest_step(t[rows]))) | (np.diff(number[rows]) != 0)
    target = data.get("command/target", np.full(len(t), np.nan))
    return [
        Trial(
            t[run],
            q[run],
            x[run],
            None if goal is None else goal[run],
            bool(np.isfinite(target[run]).any()),
            pose_age=age,
        )
        for run in np.split(rows, np.flatnonzero(breaks) + 1)
        if len(run) > 1
    ]
