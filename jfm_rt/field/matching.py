"""Whether a model serves a rig, and what must be converted for it."""

from dataclasses import dataclass, replace

import numpy as np

from jfm_rt.errors import BadInput
from jfm_rt.field.info import ModelInfo
from jfm_rt.field.model import Field
from jfm_rt.rig.origin import Conversion, Misfit, Origin
from jfm_rt.rig.pose import pose_from_joints

# For a model that stores no rig: the size of the calibrated Jacobian over that of the model's constant one,
# or the inverse. On an unchanged simulated finger it is within 1.13.
ALIKE_GAIN, UNLIKE_GAIN = 1.2, 1.35
HIGHER_CAP = 1.1
REFRESH = "Record a minute with `jfm record`, and refresh it with `jfm train --from`."


@dataclass(frozen=True)
class Match:
    field: Field  # in the rig's servo positions
    changes: list[str]  # since training, all allowed for
    doubts: list[str]  # why it may do worse than it did in training
    needs_feedback: bool  # it is poor, or the finger differs: its predictions alone will not do

    @property
    def notices(self) -> list[str]:
        return [*self.changes, *self.doubts]


def conversion_for(info: ModelInfo, now: Origin) -> Conversion:
    """From a model's servo channels to a rig's. Raises `Misfit` if there is none."""
    named = Conversion.by_name(info.servo_names, now.rig.tendon_names)
    if info.origin is None:
        return _by_gain(info, now, named)
    found = info.origin.to(now)
    scale = found.scale * (np.array(info.servo_scale)[named.order] if info.servo_scale else 1.0)
    return replace(found, order=named.order, scale=scale)


def _by_gain(info: ModelInfo, now: Origin, named: Conversion) -> Conversion:
    """All that a model without a rig can be checked by: how far the pose moves per spool angle."""
    stored = info.provenance.get("constant_jacobian", {}).get("2 s rollout")
    if not (stored and now.calibration and sorted(info.pose_names) == sorted(now.rig.pose_names)):
        return named
    to_pose, gains = pose_from_joints(now.rig), []
    for finger, linear in zip(now.rig.fingers, now.calibration.fingers):
        rows = [info.pose_names.index(now.rig.pose_names[i]) for i in finger.pose]
        own = np.array(stored)[np.ix_(rows, [named.order[i] for i in finger.tendons])]
        measured = to_pose[:, finger.joints] @ linear.jacobian
        gains.append(float((np.linalg.norm(measured) + 1e-12) / (np.linalg.norm(own) + 1e-12)))
    gain = max(gains, key=lambda gain: max(gain, 1 / gain))
    if max(gain, 1 / gain) < ALIKE_GAIN:
        return named
    doubt = (
        f"the joints move {gain:.2f} times as far per spool angle, as with other spools or another finger, "
        "and the model stores no rig to convert from"
    )
    return replace(named, doubt=doubt, unlike=max(gain, 1 / gain) > UNLIKE_GAIN)


def match(field: Field, now: Origin, *, source: object) -> Match:
    """`field` made ready to drive a rig. One that cannot is refused; `source` names it."""
    info, rig = field.info, now.rig
    try:
        if (info.servo_unit, info.pose_unit) != ("rad", "rad"):
            raise Misfit(f"its units are {info.servo_unit} and {info.pose_unit}, not rad")
        conversion = conversion_for(info, now)
        if info.origin and info.origin.rig.pose != rig.pose:
            raise Misfit(f'it was trained with pose = "{info.origin.rig.pose}", not "{rig.pose}"')
        if info.pose_names != rig.pose_names:
            raise Misfit(f"it has the pose channels {info.pose_names}, the rig {rig.pose_names}")
        field = field.converted(conversion)
        if [(f.servos, f.pose) for f in field.info.fingers] != [(f.tendons, f.pose) for f in rig.fingers]:
            raise Misfit("its channels are grouped into other fingers")
    except Misfit as misfit:
        raise BadInput(
            f"{source} is for another rig: {misfit}. Correct the rig file, or make a model with "
            "`jfm calibrate`, `jfm record` and `jfm train`."
        ) from misfit
    doubts = []
    if conversion.doubt:
        doubts.append(f"The finger is not as {source} knew it: {conversion.doubt}. {REFRESH}")
        if conversion.unlike:
            raise BadInput(doubts[0])
    if raised := _raised_caps(info.origin, now):
        doubts.append(
            f"The cap of {', '.join(raised)} is higher than in training. Beyond the forces that the model "
            f"has seen it may mispredict, and the calibration then takes over. {REFRESH}"
        )
    if info.assessment and info.is_poor:
        doubts.append(f"Training judged {source} poor. {' '.join(info.assessment.remarks)}")
    return Match(field, conversion.changes, doubts, info.is_poor or bool(conversion.doubt))


def _raised_caps(then: Origin | None, now: Origin) -> list[str]:
    if not (then and then.calibration and now.calibration):
        return []
    before = dict(zip(then.rig.tendon_names, then.calibration.caps_n(then.rig)))
    caps = zip(now.rig.tendon_names, now.calibration.caps_n(now.rig))
    return [name for name, cap in caps if cap > HIGHER_CAP * before[name]]
