"""CPU time of one bus cycle, beside dynamixel-sdk's own fast group read and group write.

Both talk to the same emulated servos over a pseudo-terminal, and turn the same 16 bytes per servo into SI
units. The SDK is at its best: it is made to sleep until the reply is there, where on its own it would spin.
"""

import select
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import dynamixel_sdk as sdk

from jfm_drivers.dynamixel.table import TICK_RAD, VELOCITY_RAD_S, Register
from jfm_drivers.dynamixel.telemetry import BLOCK_BYTES
from jfm_drivers.mock import open_station
from jfm_rt.rig import Rig
from jfm_tools.bench.row import Row

TARGET = 0.65
BLOCK = 224  # where the emulated servos keep the indirect data
CYCLES = 100  # in a round


class SdkCycle:
    def __init__(self, rig: Rig) -> None:
        self._ids = [tendon.id for tendon in rig.tendons]
        self._port, packets = sdk.PortHandler(rig.servos.port), sdk.PacketHandler(2.0)
        self._port.setBaudRate(rig.servos.baud)
        self._reader = sdk.GroupSyncRead(self._port, packets, BLOCK, BLOCK_BYTES)
        self._writer = sdk.GroupSyncWrite(self._port, packets, *Register.GOAL_POSITION.value)
        for servo in self._ids:
            self._reader.addParam(servo)
            self._writer.addParam(servo, [0] * 4)

    def __call__(self, *, spin: bool = False) -> Sequence[float] | None:
        self._reader.fastSyncReadTxPacket()
        if not spin:
            select.select([self._port.ser.fd], (), (), 0.05)
        if self._reader.fastSyncReadRxPacket() != sdk.COMM_SUCCESS:
            return None
        get, rows = self._reader.getData, []
        for servo in self._ids:
            rows.append(
                (
                    _signed(get(servo, BLOCK + 9, 4), 32) * TICK_RAD,
                    _signed(get(servo, BLOCK + 5, 4), 32) * VELOCITY_RAD_S,
                    _signed(get(servo, BLOCK + 3, 2), 16) * 0.001,
                    # Torque, error and watchdog in one call, voltage and temperature in another.
                    get(servo, BLOCK, 4),
                    get(servo, BLOCK + 12, 4),
                )
            )
        for servo, row in zip(self._ids, rows):
            self._writer.changeParam(servo, round(row[0] / TICK_RAD).to_bytes(4, "little", signed=True))
        self._writer.txPacket()
        return [row[0] for row in rows]

    def close(self) -> None:
        self._port.closePort()


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def _cpu_us(cycle: Callable[[], object]) -> float:
    """The median over a round's complete cycles, of this thread's CPU time."""
    costs = []
    for _ in range(CYCLES):
        began = time.thread_time()
        if cycle() is not None:
            costs.append(time.thread_time() - began)
    return 1e6 * statistics.median(costs)


def _measure(*, hand: bool, rounds: int) -> Row:
    with (
        open_station(None, hand=hand, seed=0, rate_hz=100) as station,
        closing(station.open_servos()) as bus,
        closing(SdkCycle(station.rig)) as theirs,
    ):

        def ours() -> Sequence[float] | None:
            if (sample := bus.read()) is None:
                return None
            bus.write(sample.angle)
            return sample.angle

        contenders = (ours, theirs, lambda: theirs(spin=True))
        costs = [[_cpu_us(cycle) for cycle in contenders] for _ in range(rounds)]
    own, peer, spinning = map(statistics.median, zip(*costs))
    return Row(
        f"Bus cycle, CPU time, {len(station.rig.tendons)} servos",
        "µs",
        own,
        "dynamixel-sdk fast group read and write",
        peer,
        f"≤ {TARGET} ×",
        own <= TARGET * peer,
        f"The SDK is made to sleep until the reply; left to spin it takes {spinning:.0f} µs.",
    )


def measure(*, quick: bool) -> list[Row]:
    return [_measure(hand=hand, rounds=3 if quick else 15) for hand in (False, True)]
