"""Fits of a pyhf model, as a problem of least squares.

Twice the negative log-likelihood is a sum of squared residuals, one for each bin and constraint.
Most parameters move few of them, so a dozen rows of one batched call give every derivative. pyhf's
own optimiser needs a call for each parameter, and ten times the steps.

A bin's expected yield is clipped at 0. For a bin without events the deviance has a kink there, at
which least squares stall, so such a fit is finished by SLSQP with the kink as a constraint.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyhf
from scipy.optimize import OptimizeResult, least_squares, leastsq, minimize

from coffea_recast.taggers.compiled import Bools, Floats

_STEP = 1e-6
_TOLERANCE = 1e-7
_LEAST_YIELD = 1e-12
_MOST_QUICK_STEPS = 25
_EMPTY_BIN_COUNT = 1e-6  # Asimov data at the kink are 0 only up to rounding
_NEAR_KINK_YIELD = 0.05
_SLSQP_OPTIONS = {"ftol": 1e-9, "maxiter": 500}
_MAX_SLSQP_RUNS = 4
_NO_DESCENT_DIRECTION = 8  # SLSQP's code
_CONVERGED = (1, 2, 3, 4)  # MINPACK's codes


class DevianceFit:
    """Fits the model of one workspace."""

    def __init__(self, workspace: pyhf.Workspace) -> None:
        self.model = _build_model(workspace)
        config = self.model.config
        constraints = [config.param_set(name) for name in config.auxdata_order]
        self._is_count = np.concatenate(
            [
                np.ones(config.nmaindata, bool),
                *(np.full(one.n_parameters, one.pdf_type == "poisson") for one in constraints),
            ]
        )
        self._widths = np.concatenate(
            [np.ones(config.nmaindata), *(c.width() for c in constraints)]
        )
        # Each constraint expects a constant times its parameter.
        indices = np.arange(config.npars)
        slices = map(config.par_slice, config.auxdata_order)
        self._constrained = np.concatenate([indices[:0], *(indices[part] for part in slices)])
        at_unity = self.model.expected_data(np.ones(config.npars))
        self._constraint_factors = at_unity[config.nmaindata :]
        probe = np.array(config.suggested_init()) + 0.1  # where no factor is 0
        shifted = [
            self._compute_expected_data(self.model, row) for row in probe + 0.1 * np.eye(len(probe))
        ]
        self._moves: Bools = (np.array(shifted) != self._compute_expected_data(self.model, probe)).T
        # Parameters that move no residual in common are varied in one row. The first row has none.
        self._row = np.zeros(len(probe), int)
        for parameter, moved in enumerate(self._moves.T):
            taken = self._row[self._moves[moved].any(axis=0)]
            self._row[parameter] = min({*range(1, len(probe) + 1)} - {*taken})
        self._steps = _STEP * (np.arange(self._row.max() + 1)[:, None] == self._row)
        self._batched = _build_model(workspace, batch_size=len(self._steps))

    def __call__(
        self, data: Floats, start: Sequence[float], bounds: Sequence[Any], fixed: Sequence[bool]
    ) -> tuple[Floats, float]:
        """Return the best parameters and their deviance, which is 0 for a perfect fit.

        Raises pyhf's FailedMinimization if the fit does not converge.
        """
        data = np.array(data, float)
        free = ~np.array(fixed)
        counts = data[: self.model.config.nmaindata]
        counts[counts < _EMPTY_BIN_COUNT] = 0
        has_sparse_bins = bool((counts < _NEAR_KINK_YIELD).any())
        try:
            best, deviance = self._fit_least_squares(data, start, bounds, free)
        except pyhf.exceptions.FailedMinimization:
            if not has_sparse_bins:
                raise
            best = np.array(start, float)
        else:
            # A bin with events and a clipped yield would add more than its count.
            if not has_sparse_bins and deviance < counts.min():
                return best, deviance
            if self.model.expected_actualdata(best).min() > _NEAR_KINK_YIELD or not free.any():
                return best, deviance
        if (self.model.expected_actualdata(best)[counts > 0] <= _LEAST_YIELD).any():
            # The clipped deviance of a bin with events is flat, so no optimiser would leave it.
            best = np.where(free, self.model.config.suggested_init(), best)
        return self._fit_with_slack_variables(data, best, bounds, free)

    def _fit_least_squares(
        self, data: Floats, start: Sequence[float], bounds: Sequence[Any], free: Bools
    ) -> tuple[Floats, float]:
        best = np.array(start, float)
        # Both optimisers size their first step by the start, and would stall at one near 0.
        first, origin = np.ones(free.sum()), best[free] - 1
        low, high = np.array(bounds, float)[free].T - origin

        def whole(values: Floats) -> Floats:
            best[free] = origin + values
            return best

        @functools.lru_cache(1)
        def linearised(values: bytes) -> tuple[Floats, Floats]:
            return self._linearised(data, whole(np.frombuffer(values)))

        def residuals(values: Floats) -> Floats:
            return linearised(values.tobytes())[0]

        def jacobian(values: Floats) -> Floats:
            return linearised(values.tobytes())[1][:, free]

        found = _quick(residuals, jacobian, first)
        if found is None or not ((low <= found) & (found <= high)).all():
            careful = {"x_scale": "jac", "ftol": _TOLERANCE, "gtol": 10 * _TOLERANCE}
            first = np.clip(first, low, high)
            try:
                result = least_squares(residuals, first, jacobian, (low, high), **careful)
            except ValueError as error:  # residuals or derivatives that are not finite
                result = OptimizeResult(success=False, message=str(error))
            if not result.success:
                raise pyhf.exceptions.FailedMinimization(result)
            found = result.x
        least = float(np.square(residuals(found)).sum())
        return whole(found), least

    def _fit_with_slack_variables(
        self, data: Floats, start: Floats, bounds: Sequence[Any], free: Bools
    ) -> tuple[Floats, float]:
        """Minimise with 2 t for each empty bin's deviance, where t >= 0 and t >= its yield."""
        is_empty = (np.arange(len(data)) < self.model.config.nmaindata) & (data == 0)
        parameter_count = int(free.sum())
        slack_count = int(is_empty.sum())
        # SLSQP starts from a unit Hessian.
        slopes = self._linearised(data, start)[1][~is_empty][:, free]
        scale = 1 / np.maximum(np.linalg.norm(slopes, axis=0), 1)

        def to_parameters(variables: Floats) -> Floats:
            parameters = start.copy()
            parameters[free] += scale * variables[:parameter_count]
            return parameters

        def compute_deviance(variables: Floats) -> tuple[float, Floats]:
            residuals, jacobian = self._linearised(data, to_parameters(variables))
            residuals = residuals[~is_empty]
            gradient = 2 * scale * (residuals @ jacobian[~is_empty][:, free])
            deviance = residuals @ residuals + 2 * variables[parameter_count:].sum()
            return float(deviance), np.append(gradient, np.full(slack_count, 2.0))

        def compute_margins(variables: Floats) -> Floats:
            yields: Floats = self.model.expected_data(to_parameters(variables))[is_empty]
            return variables[parameter_count:] - yields

        def compute_margin_jacobian(variables: Floats) -> Floats:
            rows = self._compute_expected_data(
                self._batched, to_parameters(variables) + self._steps
            )
            derivatives = self._compute_jacobian(rows)[is_empty][:, free]
            return np.hstack([-scale * derivatives, np.eye(slack_count)])

        margins = {"type": "ineq", "fun": compute_margins, "jac": compute_margin_jacobian}
        limits = (np.array(bounds, float)[free] - start[free, None]) / scale[:, None]
        slacks = np.maximum(self.model.expected_data(start)[is_empty], 0)
        variables = np.append(np.zeros(parameter_count), slacks)
        previous_deviance = np.inf
        for _ in range(_MAX_SLSQP_RUNS):
            result = minimize(
                compute_deviance,
                variables,
                method="SLSQP",
                jac=True,
                bounds=[*limits, *[(0, np.inf)] * slack_count],
                constraints=[margins] if slack_count else [],
                options=_SLSQP_OPTIONS,
            )
            variables = result.x
            best = to_parameters(variables)
            deviance = float(np.square(self._linearised(data, best)[0]).sum())
            # Rounding can end the line search at the minimum. A restart then gains nothing.
            has_settled = abs(deviance - previous_deviance) < 10 * _TOLERANCE
            if result.success or (result.status == _NO_DESCENT_DIRECTION and has_settled):
                return best, deviance
            previous_deviance = deviance
        raise pyhf.exceptions.FailedMinimization(result)

    def yield_errors(self, best: Floats, fixed: Sequence[bool]) -> Floats:
        """Return the error of each bin's fitted yield."""
        expected = self.model.expected_data(best)
        jacobian = self._linearised(expected, best)[1][:, ~np.array(fixed)]
        leverage = np.einsum("bp,pb->b", jacobian, np.linalg.pinv(jacobian))
        return np.asarray(np.sqrt(np.abs(leverage * expected)))[: self.model.config.nmaindata]

    def _linearised(self, data: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the residuals, and their derivatives."""
        expected = self._compute_expected_data(self._batched, parameters + self._steps)
        mean, counted = np.maximum(expected, _LEAST_YIELD), self._is_count & (data > 0)
        excess = np.where(counted, mean / np.where(counted, data, 1) - 1, 0)
        excess = np.maximum(excess, np.nextafter(-1, 0))  # a clipped yield would round to -1
        half = np.where(counted, data * (excess - np.log1p(excess)), mean)
        poisson = np.copysign(np.sqrt(2 * np.maximum(half, 0)), mean - data)
        rows = np.where(self._is_count, poisson, (expected - data) / self._widths)
        return rows[0], self._compute_jacobian(rows)

    def _compute_expected_data(self, model: pyhf.Model, parameters: Floats) -> Floats:
        """Return `model.expected_data`, without the time that it spends building distributions."""
        auxiliary = parameters[..., self._constrained] * self._constraint_factors
        return np.concatenate([model.main_model.expected_data(parameters), auxiliary], axis=-1)

    def _compute_jacobian(self, rows: Floats) -> Floats:
        """Return the Jacobian of a quantity per bin and constraint, from its values at `_steps`."""
        return np.asarray((rows[self._row] - rows[0]).T / _STEP * self._moves)


def _build_model(workspace: pyhf.Workspace, batch_size: int | None = None) -> pyhf.Model:
    """Do as `workspace.model`, which spends longer validating the measurement than building."""
    config = workspace["measurements"][0]["config"]
    specification = {"channels": workspace["channels"], "parameters": config["parameters"]}
    return pyhf.Model(specification, poi_name=config["poi"], batch_size=batch_size, validate=False)


def _quick(
    residuals: Callable[[Floats], Floats], jacobian: Callable[[Floats], Floats], first: Floats
) -> Floats | None:
    """Try MINPACK, which is several times as fast but knows no bounds. Few fits end on one."""
    if len(first) == 0:
        return first
    if len(first) > len(residuals(first)):
        return None
    with np.errstate(all="ignore"):
        options = {"ftol": _TOLERANCE, "maxfev": _MOST_QUICK_STEPS, "full_output": True}
        found, *_, status = leastsq(residuals, first, Dfun=jacobian, **options)
    return found if status in _CONVERGED else None
