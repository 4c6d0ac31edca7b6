"""The fixed-rate loop: read, check, propose, guard, write, report. Torque is off after every exit."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from enum import IntEnum
from time import perf_counter
from typing import Any, Protocol

from jfm_rt.devices import MotorBus, PoseSensor, ServoBus, ServoSample
from jfm_rt.errors import Alarm, DeviceError, Fault
from jfm_rt.estimation.state import Converter, State
from jfm_rt.loop.outcome import Outcome
from jfm_rt.loop.policy import Policy, PolicySource, Routine, Steps
from jfm_rt.loop.rest import RestCheck, park
from jfm_rt.loop.station import Station
from jfm_rt.loop.turns import recover_turns
from jfm_rt.recording.rows import Tick, make_row
from jfm_rt.recording.schema import Event
from jfm_rt.rig import Rig
from jfm_rt.rig.calibration import Calibration
from jfm_rt.safety.guard import Guard
from jfm_rt.safety.modes import Mode, Request, next_mode
from jfm_rt.safety.monitor import Monitor
from jfm_rt.safety.suspects import misordered

FIRST_READ_TRIES = 10
# Servos and joints are sound after these, so the finger is parked before it is released.
MISMATCHES = (
    Fault.PALM_TILTED,
    Fault.GLOVE_SLIPPED,
    Fault.GLOVE_SWAPPED,
    Fault.NOT_AT_REST,
    Fault.TENDON_SHORTENED,
)


class Phase(IntEnum):
    """What the loop is busy with, which tells a supervisor how long it may stay silent."""

    STARTING = 0  # torque may be as an earlier program left it
    SWITCHING = 1  # turning torque on or off
    TICKING = 2
    UNCONFIRMED = 3  # it has tried to release, and some servo did not answer
    UNPOWERED = 4  # every servo has confirmed it


class SupervisorLink(Protocol):
    """The loop's only way to the outside. None of its methods may wait."""

    def row(self, values: list[float]) -> None: ...

    def event(self, event: Event) -> None: ...

    def enter(self, phase: Phase) -> None: ...

    def poll(self, policy: Policy) -> Alarm | str | Request | None:
        """Called every tick. Hands messages to the policy.

        Returns a fault, a reason to stop at once, `Request.FINISH` to park first, or None.
        """


def next_slot(slot: int, periods: float) -> int:
    """The slot to take after `slot`, at this many periods. One less than half gone is still worth taking."""
    return max(slot + 1, round(periods))


def run_loop(
    station: Station,
    calibration: Calibration,
    policy: PolicySource,
    link: SupervisorLink,
    *,
    duration: float | None = None,
) -> Outcome:
    """Open the devices and drive them by `policy` until it ends, `duration` passes, or something stops it."""
    with (
        nullcontext(policy) if isinstance(policy, Policy) else policy() as opened,
        closing(station.open_servos()) as bus,
        closing(station.open_glove()) as glove,
    ):
        return Loop(station, calibration, link, bus, glove).run(opened, duration)


def _limit_currents(rig: Rig, calibration: Calibration, bus: ServoBus) -> Calibration:
    """Give each motor the current that its cap needs. Return the calibration with no motor left out."""
    if not isinstance(bus, MotorBus):
        return calibration
    calibration = calibration.with_motors(rig, bus.motors)
    currents = [found.current_limit(tendon) for found, tendon in zip(calibration.tendons, rig.tendons)]
    bus.limit(currents, [found.motor for found in calibration.tendons if found.motor])
    return calibration


class Loop:
    """Takes open devices from torque on, through a policy's ticks and parking, to torque off."""

    def __init__(
        self,
        station: Station,
        calibration: Calibration,
        link: SupervisorLink,
        bus: ServoBus,
        glove: PoseSensor,
    ) -> None:
        self._rig, self._clock, self._link = station.rig, station.clock, link
        self._bus, self._glove = bus, glove
        for notice in filter(None, [*bus.notices, calibration.notice]):
            self._emit("notice", notice)
        calibration = _limit_currents(self._rig, calibration, bus)
        self._converter = Converter(self._rig, calibration, glove.read())
        self._state = self._converter.first_state(self._first_sample(), glove.read())
        self._calibration = calibration
        self._guard, self._monitor = Guard(self._rig, calibration), Monitor(self._rig, calibration)
        self._rest = None if calibration.provisional else RestCheck(self._rig, calibration)
        self._mode, self._reason, self._preparing = Mode.IDLE, "finished", True
        self._alarm: Alarm | None = None

    def run(self, policy: Policy, duration: float | None) -> Outcome:
        policy.emit = self._emit
        try:
            self._prepare()
            self._preparing = False
            if self._alarm is None:
                self._monitor.watch_fingers(compare=self._rest is not None)
                self._drive(policy, duration, recorded=True)
                self._examine(self._park(self._state))
        except BaseException:
            self._release()  # the phase tells the supervisor whether that worked
            raise
        unreleased, alarm = self._release(), self._alarm
        if alarm is not None:
            if alarm.fault is Fault.BUS_SILENT:
                alarm = self._bus.diagnose()
                unreleased = unreleased and self._release()  # the bus may be back by now
            self._reason = alarm.fault.stop_reason
            self._emit("fault", str(alarm), fault=self._reason)
        return Outcome(self._reason, alarm, unreleased, policy.result())

    def _release(self) -> Sequence[str]:
        self._link.enter(Phase.SWITCHING)
        unreleased = self._bus.release()
        self._link.enter(Phase.UNCONFIRMED if unreleased else Phase.UNPOWERED)
        return unreleased

    def _first_sample(self) -> ServoSample:
        for _ in range(FIRST_READ_TRIES):
            if (sample := self._bus.read()) is not None:
                return sample
        raise DeviceError(self._bus.diagnose())

    def _emit(self, kind: str, text: str = "", **data: Any) -> None:
        self._link.event(Event(time=self._clock.now(), kind=kind, text=text, data=data))

    def _halt(self, cause: Alarm | str | Request) -> None:
        if isinstance(cause, Alarm):
            self._alarm = cause
            if cause.fault in MISMATCHES and self._mode is Mode.ACTIVE and not self._preparing:
                self._monitor.doubt_glove(self._state)
            else:
                self._mode = next_mode(self._mode, {cause.fault})
        elif isinstance(cause, str):
            self._reason, self._mode = cause, next_mode(self._mode, request=Request.STOP)
        elif self._preparing:  # until the finger has been checked, there is no telling where to park
            self._mode = next_mode(self._mode, request=Request.STOP)
        elif self._mode is Mode.ACTIVE:
            self._mode = next_mode(self._mode, request=cause)

    def _prepare(self) -> None:
        """Turn torque on, count the turns, and make sure that the glove shows the relaxed finger at rest."""
        state, rest = self._state, self._rest
        if rest is None:
            self._start()
            return
        if alarm := misordered(self._rig, self._calibration.glove, state.glove.values):
            self._halt(alarm)
            return
        suspected = rest.explain(state, state.joints)
        try:
            probe = recover_turns(self._rig, self._converter, state)
            self._start()
            if probe:
                self._monitor.watch_fingers(compare=False)
                self._drive(probe, None, recorded=False)
        except DeviceError as error:
            if not (suspected and error.fault == Fault.TURNS_LOST.stop_reason):
                raise
            raise DeviceError(suspected) from error
        if (
            suspected
            and self._alarm
            and self._alarm.fault in (Fault.JOINT_OUT_OF_RANGE, Fault.TENDON_SNAPPED)
        ):
            self._alarm = suspected
        self._monitor.doubt_glove(state)
        if self._alarm is None:
            self._examine(rest.at_start(state))

    def _examine(self, steps: Steps) -> None:
        """Run a routine that returns the fault which it finds. With no goal to give, it takes no tick."""
        if not self._mode.powered:
            return
        self._state.elapsed, routine = 0.0, Routine(lambda _: steps)
        routine.start(self._state)
        if routine.propose(self._state) is not None:  # it goes on from there in the first tick
            self._drive(routine, None, recorded=False)
        if routine.result():
            self._halt(routine.result())

    def _park(self, state: State) -> Steps:
        yield from park(self._rig, state)
        self._monitor.doubt_glove(state)
        if self._rest is None:
            return None
        if self._alarm:  # whose cause shows more surely at rest than in motion, but for the ports' order
            found = yield from self._rest.relax(state)
            known = self._alarm.fault in (Fault.GLOVE_SWAPPED, found and found.fault)
            return None if known or (found and found.fault is Fault.NOT_AT_REST) else found
        found = yield from self._rest.at_end(state)
        if found and found.fault is Fault.NOT_AT_REST:
            self._emit("notice", str(found))
            return None
        return found

    def _start(self) -> None:
        """Turn torque on, unless something is already wrong."""
        state = self._state
        state.time = state.servos.time
        # The real policy takes no messages before its start.
        if cause := self._link.poll(Policy()) or self._monitor.check(state, overran=False):
            self._halt(cause)
            return
        self._link.enter(Phase.SWITCHING)
        self._bus.engage()
        self._converter.update(state, self._first_sample(), self._glove.read())
        state.goal = state.q
        self._mode = next_mode(self._mode, request=Request.START)

    def _drive(self, policy: Policy, duration: float | None, *, recorded: bool) -> None:
        """Tick on absolute deadlines, skipping those already missed, until this mode ends."""
        if not self._mode.powered:
            return
        state, clock, period, mode = self._state, self._clock, 1 / self._rig.rate_hz, self._mode
        policy.start(state)
        self._link.enter(Phase.TICKING)
        slots = None if duration is None else max(1, duration / period - 0.5)
        origin, slot, skipped = clock.now(), 0, 0
        state.time = origin - period
        while self._mode is mode:
            if slots is not None and slot >= slots:
                self._reason, self._mode = "duration", next_mode(mode, request=Request.FINISH)
                break
            deadline = origin + slot * period
            clock.sleep_until(deadline)
            now = clock.now()
            state.time, state.dt, state.elapsed = now, now - state.time, now - origin
            compute = self._tick(policy, overran=skipped > 0)
            if compute is None:
                if not self._preparing:
                    self._mode = next_mode(self._mode, request=Request.FINISH)
                break
            if recorded:
                directions, lateness = self._converter.directions, now - deadline
                self._link.row(
                    make_row(Tick(state, directions, policy.trial, policy.target, lateness, compute))
                )
            if cause := self._link.poll(policy):
                self._halt(cause)
            following = next_slot(slot, (clock.now() - origin) / period)
            slot, skipped = following, following - slot - 1

    def _tick(self, policy: Policy, *, overran: bool) -> float | None:
        """Return the time spent computing the goal in [s], or None after a fault or the policy's end."""
        state = self._state
        servos, glove = self._bus.read(), self._glove.read()
        began = perf_counter()
        self._converter.update(state, servos, glove)
        if alarm := self._monitor.check(state, overran=overran):
            self._halt(alarm)
            return None
        self._guard.bound(state)
        proposal = policy.propose(state)
        if proposal is None:
            return None
        state.goal = self._guard.admit(state, proposal)
        angles = self._converter.encoder_angles(state.goal)
        compute = perf_counter() - began
        self._bus.write(angles)
        return compute
