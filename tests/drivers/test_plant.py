"""The simulated finger has what makes a real one hard."""

import numpy as np
import pytest

from jfm_drivers.sim.friction import LuGre
from jfm_drivers.sim.plant import BREAKAWAY, IDEAL_GEARBOX, Plant
from jfm_drivers.sim.rigs import varied_rig
from jfm_drivers.sim.transmission import STEP_S, Gearbox

CAP_A, TOP_SPEED = 0.2, 3.0  # in the winding; [rad/s]


def pull(plant, millimetres, seconds=1.0):
    """Bring the deep flexor's servo there slowly, with the extensor paid out; return the joint angles."""
    for tendon, wanted in zip(plant.tendons, (millimetres, -5, -25)):
        servo = tendon.servo
        servo.powered, servo.duty_limit = True, TOP_SPEED * servo.torque_constant / servo.voltage
        servo.senses_supply, servo.current_limit = False, CAP_A
        servo.goal = tendon.taut_angle + tendon.direction * wanted / 1000 / tendon.radius
    plant.advance_to(plant.time + seconds)
    return plant.joint_angles.copy()


def test_slack_moves_nothing():
    assert np.abs(pull(Plant(varied_rig(0)), -0.1)).max() < 1e-3


def test_friction_leaves_a_hysteresis_that_does_not_leak_away():
    plant = Plant(varied_rig(0))
    rising = pull(plant, 8, 12)
    pull(plant, 12)
    assert (pull(plant, 8, 12) - rising).sum() > 0.015


def test_a_held_finger_creeps():
    plant = Plant(varied_rig(0))
    pull(plant, 12, 2)
    force = plant.tendons[0].force
    pull(plant, 12, 8)
    assert plant.tendons[0].force < 0.99 * force


@pytest.mark.parametrize("gearbox", [IDEAL_GEARBOX, Gearbox()], ids=["ideal", "measured"])
def test_the_servo_yields_at_its_cap_less_what_its_gears_lose(gearbox):
    plant = Plant(varied_rig(0))
    tendon = plant.tendons[0]
    tendon.servo.gearbox = gearbox
    pull(plant, 60, 4)
    driving = (1 - gearbox.motor_loss) * CAP_A * tendon.servo.torque_constant
    lifted = (driving - gearbox.friction - gearbox.stiction) / (1 + gearbox.load_loss)
    assert 0.9 < tendon.force * tendon.radius / lifted < 1.1


def test_a_variation_is_repeatable_and_differs_from_others():
    first, again, other = (pull(Plant(varied_rig(number)), 8, 2) for number in (5, 5, 6))
    assert (first == again).all()
    assert np.abs(first - other).max() > 0.02


@pytest.mark.parametrize(("speed", "level"), [(0.002, 1.5), (0.1, 1 + 0.5 / np.e), (1.0, 1.0), (-50.0, -1.0)])
def test_lugre_friction_settles_on_its_stribeck_curve_without_overshoot(speed, level):
    law, bent = LuGre(breakaway=1.5, stribeck_speed=0.1), [0.0]
    for _ in range(3000):
        bent.append(law.deflection(bent[-1], speed * STEP_S, 1e-3, STEP_S))
    assert bent[-1] == pytest.approx(1e-3 * level, rel=1e-3)
    assert np.abs(bent).max() <= abs(bent[-1])


@pytest.mark.parametrize(("friction", "dip"), [("coulomb", 1.0), ("lugre", BREAKAWAY)])
def test_only_a_lugre_sheath_loses_more_at_low_speed(friction, dip):
    def loss(speed):
        cord = Plant(varied_rig(0, friction=friction)).tendons[0]
        for taken_up in np.arange(0, 0.002, speed * STEP_S):
            cord.servo.angle = cord.taut_angle + cord.direction * (taken_up + 0.001) / cord.radius
            delivered = cord.step(taken_up, 0.0)
        return np.log(cord.force / delivered)

    assert loss(1e-4) / loss(1e-2) == pytest.approx(dip, rel=0.01)


def test_a_printed_finger_with_lugre_friction_rubs_more_in_slow_motion_and_comes_to_rest():
    def hysteresis(friction):
        plant = Plant(varied_rig(0, "printed", friction=friction))
        pull(plant, 8)
        rising = [pull(plant, mm, 0.1) for mm in np.linspace(8, 10, 40)][20]
        falling = [pull(plant, mm, 0.1) for mm in np.linspace(10, 8, 40)][19]
        pull(plant, 8)
        assert np.abs(np.diff([pull(plant, 8, STEP_S) for _ in range(20)], 2, axis=0)).max() < 1e-5
        return (falling - rising).sum()

    assert hysteresis("lugre") > 1.1 * hysteresis("coulomb") > 0
