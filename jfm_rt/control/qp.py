r"""The box-constrained quadratic programme that every controller solves:

.. math:: \min_{l \le z \le u} \tfrac12 z^\top P z + c^\top z
"""

import numpy as np
import osqp
from scipy import sparse

from jfm_rt.arrays import Array

SOLVED = int(osqp.SolverStatus.OSQP_SOLVED)


class BoxQP:
    """OSQP, set up once for `size` variables and warm-started from each solve to the next.

    `scale` is the rough size of P's diagonal. OSQP could find it, but would do so again at every update.
    """

    def __init__(self, size: int, *, scale: float = 1.0, tolerance: float = 1e-7) -> None:
        self._size, self._scale, self._tolerance = size, scale, tolerance
        columns, rows = np.tril_indices(size)
        self._triangle = rows * size + columns  # the upper triangle, column by column, as OSQP stores it
        self._set_up()

    def _set_up(self, *, fixed_step: float | None = None) -> None:
        ones, problem = np.ones(self._size), osqp.OSQP()
        problem.setup(
            sparse.csc_matrix(np.triu(np.outer(ones, ones)) + np.diag(ones)),
            0 * ones,
            sparse.csc_matrix(np.diag(ones)),
            -ones,
            ones,
            verbose=False,
            scaling=0,
            rho=fixed_step or 1e-3 * self._scale,
            adaptive_rho=fixed_step is None,
            sigma=1e-7 * self._scale,
            alpha=1.0,
            eps_abs=1e-7 * self._scale,
            eps_rel=self._tolerance,
            eps_dual_inf=1e-15,
            eps_prim_inf=1e-15,
            check_termination=2,
            check_dualgap=False,
            adaptive_rho_interval=8,
            max_iter=4000,
        )
        # OSQP's Python wrapper takes several times longer than these solves, so we call what it wraps.
        self._solver = problem._solver
        self._info, self._solution = self._solver.info, self._solver.solution

    def solve(self, hessian: Array, gradient: Array, lower: Array, upper: Array) -> Array | None:
        """The minimiser, or None if there is none to be trusted.

        Args:
            hessian: P, positive definite, shape (n, n); further rows are ignored.
            gradient: c, contiguous, shape (n,).
            lower: l, finite and contiguous, shape (n,).
            upper: u, likewise, and no less than l.
        """
        triangle = hessian.take(self._triangle)
        # One NaN would poison the warm start for good.
        if not triangle.dot(triangle) + gradient.dot(gradient) < 1e24:
            return None
        solution = self._attempt(triangle, gradient, lower, upper)
        if solution is None:
            # Very rarely OSQP's own choice of step size cycles. A fixed one cannot.
            curvatures = np.linalg.eigvalsh(hessian[: self._size]).clip(1e-12)
            self._set_up(fixed_step=float(np.sqrt(curvatures[0] * curvatures[-1])))
            solution = self._attempt(triangle, gradient, lower, upper)
            solution = None if solution is None else solution.copy()
            self._set_up()
        return solution

    def _attempt(self, triangle: Array, gradient: Array, lower: Array, upper: Array) -> Array | None:
        solver = self._solver
        if solver.update_data_vec(gradient, lower, upper) or solver.update_data_mat(
            triangle, None, None, None
        ):
            return None
        solver.solve()
        return self._solution.x if self._info.status_val == SOLVED else None
