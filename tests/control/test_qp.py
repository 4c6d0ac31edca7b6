"""The solver and both controllers, for any target and state."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import lsq_linear

from jfm_rt.control.base import Setup
from jfm_rt.control.one_step import OneStep
from jfm_rt.control.predictive import Predictive
from jfm_rt.control.qp import Problem, Solver
from jfm_rt.estimation.state import State
from jfm_rt.estimation.tendon import TendonEstimator
from jfm_rt.safety.guard import Guard
from support.mishaps import STOCK_CALIBRATION as CALIBRATION
from support.mishaps import STOCK_RIG as RIG

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)


def values(shape, size):
    return arrays(float, shape, elements=st.floats(-size, size))


def boxed(m):
    return Problem(np.ones((m, m)) + np.eye(m), np.zeros(m), np.eye(m), -np.ones(m), np.ones(m), limits={})


@seeded
@given(st.data(), st.integers(1, 9), st.integers(1, 6))
def test_the_optimum_agrees_with_scipys_bounded_least_squares(data, d, m):
    problem = boxed(m)
    solver, lower, upper = Solver(problem, tolerance=1e-8, iterations=4000), problem.lower, problem.upper
    for _ in range(2):  # the second solve is warm-started from an unrelated one
        matrix = np.vstack([data.draw(values((d, m), 3)), 0.05 * np.eye(m)])
        wanted = np.r_[data.draw(values(d, 2)), np.zeros(m)]
        lower[...] = data.draw(values(m, 0.5))
        upper[...] = lower + 1e-3 + np.abs(data.draw(values(m, 0.5)))
        problem.hessian[...], problem.gradient[...] = matrix.T @ matrix, -matrix.T @ wanted
        best = lsq_linear(matrix, wanted, (lower, upper), method="bvls", tol=1e-14).x
        misses = [np.linalg.norm(matrix @ z - wanted) for z in (solver.solve().clip(lower, upper), best)]
        assert misses[0] == pytest.approx(misses[1], rel=1e-3, abs=2e-4)


@pytest.mark.parametrize("part", ["hessian", "gradient", "upper"])
@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e200])
def test_a_wild_problem_fails_and_leaves_the_solver_sound(part, poison):
    problem = boxed(2)
    solver, array = Solver(problem), getattr(problem, part)
    problem.hessian[...], problem.gradient[...] = np.eye(2), [-0.5, 3.0]
    sound, array.flat[0] = array.flat[0], poison
    with np.errstate(over="ignore"):
        assert solver.solve() is None
    array.flat[0] = sound
    assert solver.solve() == pytest.approx([0.5, -1.0], abs=1e-2)


@pytest.fixture(scope="module", params=[OneStep, Predictive])
def controller(request):
    control = request.param(Setup(RIG, CALIBRATION, None, print))
    return control, Solver(control.problems[0])


@settings(seeded, max_examples=60)
@given(arrays(float, 3), values((2, 3), 8), values((2, 3), 2))
def test_whatever_goes_in_the_goal_proposed_is_finite_and_in_the_guards_box(controller, target, servos, rest):
    (q, goal), (x, load), (control, solver) = servos.tolist(), rest.tolist(), controller
    tendons = [TendonEstimator(RIG, CALIBRATION, i) for i in range(3)]
    for tendon, felt in zip(tendons, load):
        tendon.load = tendon.strain = felt
    glove = SimpleNamespace(times=[0.0])
    state = State(None, glove, dt=0.01, q=q, goal=goal, joints=x, x=x, load=load, tendons=tendons)
    control.start(state)
    Guard(RIG, CALIBRATION).bound(state)
    with np.errstate(all="ignore"):
        control.build(state, target.tolist(), np.tile(target, (len(control.look), 1)))
        solution = solver.solve()
    assert solution is not None or not np.abs(target).max() < 1e30
    if solution is not None:
        proposal = np.array(control.goal(state, solution))
        assert (proposal > np.array(state.lower) - 0.01).all() and (
            proposal < np.array(state.upper) + 0.01
        ).all()
