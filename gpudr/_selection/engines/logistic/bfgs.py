"""BFGS on many convex problems at once, from an approximate inverse Hessian for each."""

from typing import NamedTuple, Protocol, Self

from gpudr._backend.device import Device
from gpudr._selection.engines.logistic import tuning
from gpudr._typing import Array


class Problems(Protocol):
    """Objectives whose points and gradients are (n_folds, n_candidates, n_variables)."""

    @property
    def element_count(self) -> int:
        """The number of logits that the gradient of one candidate computes, on all folds."""

    def compute_gradient(self, points: Array) -> Array: ...

    def apply_preconditioner(self, vectors: Array) -> Array:
        """Multiply by the approximate inverse Hessians."""

    def take_candidates(self, indices: Array) -> Self:
        """Return the problems that the function `take_candidates` selects by `indices`."""


class Iterate(NamedTuple):
    """The solver's position. `points - steps` is its best estimate of the minimum."""

    points: Array
    gradients: Array
    steps: Array  # the inverse Hessian estimate times `gradients`

    def compute_decrements(self) -> Array:
        """Return the squared Newton decrements: twice the decrease that `steps` predict."""
        return _compute_dot_products(self.steps, self.gradients)[..., 0]


def minimize_bfgs(problems: Problems, start: Array, tolerance: float) -> Iterate:
    """Iterate until each squared decrement is below `tolerance`, or NaN, or iterations run out.

    An iteration downloads one integer and uploads nothing. A converged problem is left unchanged,
    so that its result does not depend on the others.
    """
    gradients = problems.compute_gradient(start)
    iterate = Iterate(start, gradients, problems.apply_preconditioner(gradients))
    return _continue_bfgs(problems, iterate, (), tolerance)


def take_candidates(array: Array, indices: Array) -> Array:
    """Gather (n_folds, n_selected) entries by `indices` into the flattened first two axes."""
    xp, trailing = Device.of(array).xp, array.shape[2:]
    taken = xp.take(xp.reshape(array, (-1, *trailing)), xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(taken, (*indices.shape, *trailing))


def _continue_bfgs(
    problems: Problems, iterate: Iterate, updates: tuple[Array, ...], tolerance: float
) -> Iterate:
    """Continue from `updates`: two (n_folds, n_candidates, n_iterations, n_variables) arrays.

    With U and V for these, the inverse Hessian estimate is the preconditioner plus U'V + V'U.
    """
    device, (n_folds, n_candidates, _) = Device.of(iterate.points), iterate.points.shape
    xp, min_elements = device.xp, tuning.MIN_COMPACTION_ELEMENTS[device.is_gpu]
    min_finished = min_elements / problems.element_count
    for _ in range(updates[0].shape[2] if updates else 0, tuning.MAX_BFGS_ITERATIONS):
        decrements = iterate.compute_decrements()
        flags = xp.astype(decrements >= tolerance, xp.int64)
        n_active = int(xp.max(xp.sum(flags, axis=1)))
        if n_active == 0:
            break
        n_finished = n_candidates - n_active
        if n_finished >= max(tuning.MIN_COMPACTION_FRACTION * n_candidates, min_finished):
            offsets = n_candidates * xp.arange(n_folds, device=device.native)[:, None]
            order = xp.argsort(-flags, axis=1)
            active, finished = order[:, :n_active] + offsets, order[:, n_active:] + offsets
            problems = problems.take_candidates(active)
            result = Iterate(*(take_candidates(array, active) for array in iterate))
            updates = tuple(take_candidates(array, active) for array in updates)
            result, updates = _take_step(
                problems, result, updates, take_candidates(decrements, active), tolerance
            )
            result = _continue_bfgs(problems, result, updates, tolerance)
            ranks = xp.argsort(order, axis=1) + offsets
            merged = (
                xp.concat([new, take_candidates(old, finished)], axis=1)
                for new, old in zip(result, iterate, strict=True)
            )
            return Iterate(*(take_candidates(array, ranks) for array in merged))
        iterate, updates = _take_step(problems, iterate, updates, decrements, tolerance)
    return iterate


def _take_step(
    problems: Problems,
    iterate: Iterate,
    updates: tuple[Array, ...],
    decrements: Array,
    tolerance: float,
) -> tuple[Iterate, tuple[Array, ...]]:
    xp, is_active = Device.of(decrements).xp, decrements[..., None] >= tolerance
    shift = xp.where(is_active, -iterate.steps, 0.0)
    points = iterate.points + shift
    gradients = problems.compute_gradient(points)
    steps = problems.apply_preconditioner(gradients)
    for left, right in zip(updates, updates[::-1], strict=True):
        steps += (gradients[:, :, None, :] @ left.mT @ right)[:, :, 0, :]
    gradient_change, step_change = gradients - iterate.gradients, steps - iterate.steps
    curvature = _compute_dot_products(shift, gradient_change)
    rho = xp.where(curvature > 0, 1 / curvature, 0.0)
    partner = rho * (
        (0.5 + 0.5 * rho * _compute_dot_products(gradient_change, step_change)) * shift
        - step_change
    )
    # A step that overshoots is rejected. Its curvature still shortens the next one.
    is_accepted = is_active & (
        _compute_dot_products(shift, gradients) < 0.5 * decrements[..., None]
    )
    points, gradients, steps = (
        xp.where(is_accepted, new, old)
        for new, old in zip((points, gradients, steps), iterate, strict=True)
    )
    steps += shift * _compute_dot_products(partner, gradients) + partner * _compute_dot_products(
        shift, gradients
    )
    latest = (shift[:, :, None, :], partner[:, :, None, :])
    updates = tuple(xp.concat(pair, axis=2) for pair in zip(updates, latest, strict=False))
    return Iterate(points, gradients, steps), updates or latest


def _compute_dot_products(left: Array, right: Array) -> Array:
    """Return the inner products along the last axis, which is kept with length 1."""
    return (left[:, :, None, :] @ right[:, :, :, None])[..., 0]
