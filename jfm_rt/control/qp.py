r"""The quadratic programme that a controller builds every tick, and its solver:

.. math:: \min_z \tfrac12 z^\top P z + c^\top z \quad \text{subject to} \quad l \le A z \le u
"""

import math
from dataclasses import dataclass

import numpy as np
import osqp
from scipy import sparse

from jfm_rt.arrays import Array

# The next tick goes on from an unfinished solution, and the guard clips it meanwhile.
USABLE = {
    int(osqp.SolverStatus.OSQP_SOLVED),
    int(osqp.SolverStatus.OSQP_SOLVED_INACCURATE),
    int(osqp.SolverStatus.OSQP_MAX_ITER_REACHED),
}


@dataclass(frozen=True, eq=False)
class Problem:
    """Its builder writes each tick's values into these arrays. A, and the zeros of P, never change."""

    hessian: Array  # P, whose diagonal is about 1
    gradient: Array  # c
    rows: Array  # A, whose rows are about 1 long
    lower: Array  # l
    upper: Array  # u
    limits: dict[str, slice]  # which rows hold which limit
    bounds_only: bool = False  # P and c never change either

    def binding(self, solution: Array, tolerance: float = 1e-4) -> list[str]:
        """The limits that `solution` is up against."""
        values = self.rows @ solution
        tight = np.minimum(values - self.lower, self.upper - values) < tolerance
        return [name for name, rows in self.limits.items() if tight[rows].any()]


class Solver:
    """OSQP, set up once for a problem and warm-started from each solve to the next."""

    def __init__(self, problem: Problem, *, tolerance: float = 1e-5, iterations: int = 100) -> None:
        self._problem, solver = problem, osqp.OSQP()
        triangle = sparse.csc_matrix(np.triu(problem.hessian))
        stored = triangle.tocoo()
        self._triangle = stored.row * len(problem.hessian) + stored.col
        solver.setup(
            triangle,
            problem.gradient,
            sparse.csc_matrix(problem.rows),
            problem.lower,
            problem.upper,
            verbose=False,
            scaling=0,  # the builders scale; OSQP would do so again at every update
            rho=1.0 if problem.bounds_only else 0.01,
            adaptive_rho=not problem.bounds_only,
            adaptive_rho_interval=10,
            eps_abs=tolerance,
            eps_rel=100 * tolerance,
            eps_dual_inf=1e-15,
            eps_prim_inf=1e-15,
            check_termination=2,
            check_dualgap=False,
            max_iter=iterations,
        )
        # OSQP's Python wrapper takes several times longer than these solves, so we call what it wraps.
        self._solver = solver._solver
        self._info, self._solution = self._solver.info, self._solver.solution

    def solve(self) -> Array | None:
        """The minimiser of the problem as it now stands, or None if there is none to be trusted."""
        problem, solver = self._problem, self._solver
        size = problem.lower.dot(problem.upper)
        if not problem.bounds_only:
            triangle = problem.hessian.take(self._triangle)
            size = abs(size) + triangle.dot(triangle) + problem.gradient.dot(problem.gradient)
        # One NaN would poison the warm start for good.
        if not math.fabs(size) < 1e24 or solver.update_data_vec(
            problem.gradient, problem.lower, problem.upper
        ):
            return None
        if not problem.bounds_only and solver.update_data_mat(triangle, None, None, None):
            return None
        solver.solve()
        return self._solution.x if self._info.status_val in USABLE else None
