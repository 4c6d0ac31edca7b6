"""Finds where tendons come taut, by pulling them gently until load or joints answer."""

import math

from jfm_rt.estimation.state import State
from jfm_rt.estimation.tendon import WEAR_MM, TendonEstimator
from jfm_rt.loop.policy import Steps
from jfm_rt.safety.guard import MAX_LEAD
from jfm_rt.safety.plausibility import tolerance
from jfm_rt.safety.suspects import shortened
from jfm_rt.safety.witnesses import SHORTER_MM

PROBE_MM_S = 10.0
PROBE_SPEED = 2.0  # [rad/s] at most, which a weak servo can follow
ANSWER_MM = 0.5  # of tendon that the joints take up
ANSWER_S, SETTLING_S = 0.06, 0.15
MUCH_SLACK_MM = 2.5  # more than parking leaves
STIRRED = math.radians(2)


def calibrated_taut(estimate: TendonEstimator) -> tuple[float, float]:
    """Its taut point in the present pose by the calibration alone, and how far off that may be [rad]."""
    wear = 1.5 * WEAR_MM / estimate.tendon.spool_radius_mm
    rest = [0.0] * len(estimate.joints)
    return estimate.taken_up, wear + tolerance(estimate, estimate.taken_up_since(rest))


def feel(i: int, state: State, goal: list[float]) -> Steps:
    """Pull until load or joints answer, and ease off again. Return how much too early it came taut [rad]."""
    estimate = state.tendons[i]
    radius, speed = estimate.tendon.spool_radius_mm, probing_speed(estimate)
    start, (taut, doubt) = goal[i], calibrated_taut(estimate)
    answering = 0.0
    while answering < ANSWER_S:
        if goal[i] > taut + doubt + estimate.stretch + MAX_LEAD:
            return None
        goal[i] += speed * min(state.dt, 0.1) * (0.3 if answering else 1.0)
        yield goal
        answered = estimate.taken_up - taut > ANSWER_MM / radius or estimate.answers
        answering = answering + min(state.dt, ANSWER_S / 2) if answered else 0.0
    short = estimate.taken_up + estimate.stretch * max(estimate.felt, 0.0) - state.q[i]
    rest, settled = max(start, taut - short - WEAR_MM / radius), 0.0
    while settled < SETTLING_S:
        goal[i] = max(rest, goal[i] - 2 * speed * state.dt)
        settled += state.dt * (goal[i] == rest)
        yield goal
    return short


def probing_speed(estimate: TendonEstimator) -> float:
    return min(PROBE_MM_S / estimate.tendon.spool_radius_mm, estimate.tendon.speed, PROBE_SPEED)


def take_up(state: State) -> Steps:
    """Wind in much slack gently, as it may be a shorter cord. Return the fault if it is."""
    goal, start, joints, tendons = list(state.goal), state.goal, state.joints, state.tendons
    if all((t.taken_up - q) * t.tendon.spool_radius_mm < MUCH_SLACK_MM for t, q in zip(tendons, state.q)):
        return None
    ends = [max(q, t.taken_up - WEAR_MM / t.tendon.spool_radius_mm) for q, t in zip(goal, tendons)]
    while winding := [i for i, end in enumerate(ends) if goal[i] < end]:
        for i in winding:
            goal[i] = min(ends[i], goal[i] + probing_speed(tendons[i]) * state.dt)
        yield goal
        if max(abs(now - then) for now, then in zip(state.joints, joints)) > STIRRED or any(
            tendons[i].answers for i in winding
        ):
            break
    # Something has answered too early. Only one at a time tells which.
    back = [max(q, now - MUCH_SLACK_MM / t.tendon.spool_radius_mm) for q, now, t in zip(start, goal, tendons)]
    until = state.elapsed + 3 * SETTLING_S * bool(winding)
    while state.elapsed < until:
        goal = back
        yield goal
    for i in winding:
        short = yield from feel(i, state, goal)
        if short is not None and (millimetres := short * tendons[i].tendon.spool_radius_mm) > SHORTER_MM:
            return shortened(tendons[i].tendon, millimetres)
    return None
