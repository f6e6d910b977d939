"""One curve through all the records, found with no starting values and in any units."""

from itertools import compress, product

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.errors import SettingError, listing
from genevalcli.model.nonlinear.arithmetic import AtTimes
from genevalcli.model.nonlinear.shapes import KEY, Curve

# The records are searched through their means in this many spans of time.
BINS = 40
# By round: how many of the best candidates go on, and for how many steps.
NAMED_ROUNDS = ((30, 25), (4, 200))
FORMULA_ROUNDS = ((500, 15), (40, 40), (5, 200))
CANDIDATES_FOR_EACH_KEPT = 10
# Parameters are tied if some mix of their gradients, each of length 1, is shorter than this.
TIED = 1e-6
# A positive parameter is not determined if its log has a larger standard error than this.
WIDEST_LOG = 5.0


def pooled_fit(curve: Curve, times: Floats, values: Floats, source: str) -> Floats:
    """The parameters. If the user gave them all, these serve where the records settle nothing."""
    centres, means, counts = _binned(times, values)
    at, roots = curve.at(centres), np.sqrt(counts)
    rounds = NAMED_ROUNDS if curve.shape else FORMULA_ROUNDS
    theta = _candidates(curve, centres, means, rounds[0][0] * CANDIDATES_FOR_EACH_KEPT)
    squares = _squares(at, theta, means, roots)
    if not np.isfinite(squares).any():
        raise SettingError(
            KEY,
            f"`{curve.text}` is undefined at some of the times from {times.min():g} to "
            f"{times.max():g} in {source}, for all values tried. Check the formula, or give "
            "each of `parameters` a `start`.",
        )
    for kept, steps in rounds:
        best = np.argsort(squares, kind="stable")[: min(kept, np.isfinite(squares).sum())]
        theta, squares = _descend(at, theta[best], means, roots, steps)
    # Of fits that are equal, as where two signs can change together, the positive one is meant.
    equal = squares <= squares.min() * (1 + 1e-7)
    found = theta[equal][np.argmax((curve.natural(theta[equal]) > 0).sum(axis=1))]

    fault = _fault(curve, found, times, values, source)
    if fault and not np.isnan(curve.starts).any():
        found, fault = curve.starts, _fault(curve, curve.starts, times, None, source)
    if fault:
        raise SettingError(KEY, fault)
    return found


def _binned(times: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    distinct, place = np.unique(times, return_inverse=True)
    place = place * min(BINS, len(distinct)) // len(distinct)
    counts = np.bincount(place).astype(float)
    return np.bincount(place, times) / counts, np.bincount(place, values) / counts, counts


def _candidates(curve: Curve, times: Floats, values: Floats, count: int) -> Floats2:
    """Parameters have units made of the trait's and time's, so those give their likely sizes."""
    if not np.isnan(curve.starts).any():
        return curve.starts[None]
    generator, size = np.random.default_rng(0), (count, len(curve.starts))
    height, span = np.abs(values).max() or 1.0, np.abs(times).max()
    if curve.shape:
        usual = curve.shape.parameters.values()
        natural = np.array([k * height**i * span**j for k, i, j, _ in usual])
    else:
        units = [height**i * span**j for i, j in product((-1, 0, 1), range(-2, 3))]
        units += [*[1.0, height, span, 1 / span] * 5, np.log(height), np.ptp(values), np.ptp(times)]
        natural = generator.choice(units, size) * generator.choice([1, 1, 1, -1], size)
    theta = curve.working(natural * np.exp(generator.normal(0, 0.7, size)))
    return np.where(np.isnan(curve.starts), theta, curve.starts)


def _squares(at: AtTimes, theta: Floats2, values: Floats, roots: Floats) -> Floats:
    with np.errstate(all="ignore"):
        squares = np.sum(((values - at.values(theta[:, None])) * roots) ** 2, axis=1)
    return np.where(np.isfinite(squares), squares, np.inf)


def _descend(
    at: AtTimes, theta: Floats2, values: Floats, roots: Floats, steps: int
) -> tuple[Floats2, Floats]:
    """Levenberg and Marquardt's steps, for all the candidates at once."""
    squares, damping = _squares(at, theta, values, roots), np.full(len(theta), 1e-2)
    for _ in range(steps):
        fitted, gradients = at.linearised(theta[:, None])
        with np.errstate(all="ignore"):
            design = np.moveaxis(gradients * roots, 0, 1)
            lengths = np.linalg.norm(design, axis=2, keepdims=True)
            design = np.nan_to_num(design / lengths, posinf=0, neginf=0)
            products = design @ design.mT + damping[:, None, None] * np.eye(theta.shape[1])
            step = np.linalg.solve(products, design @ ((values - fitted) * roots)[..., None])
            moved = theta + np.nan_to_num(step / lengths)[..., 0]
        reached = _squares(at, moved, values, roots)
        better = reached < squares * (1 - 1e-14)
        theta, squares = np.where(better[:, None], moved, theta), np.where(better, reached, squares)
        damping = np.clip(damping * np.where(better, 0.2, 8), 1e-13, 1e6)
        if damping.min() == 1e6:
            break
    return theta, squares


def _fault(
    curve: Curve, theta: Floats, times: Floats, values: Floats | None, source: str
) -> str | None:
    """Why these cannot be the parameters. Without `values`, only the formula itself is judged."""
    fitted, gradients = curve.at(times).linearised(theta)
    natural = zip(curve.natural_names, curve.natural(theta), strict=True)
    point = ", ".join(f"{name} = {value:.4g}" for name, value in natural)
    undefined = ~np.isfinite(fitted) | ~np.isfinite(gradients).all(axis=0)
    if undefined.any():
        return (
            f"`{curve.text}` is undefined at the time {times[undefined].min():g} in {source}, with "
            f"{point}. Leave such rows out with `data.keep`, or give each parameter a `start`."
        )
    lengths = np.maximum(np.linalg.norm(gradients, axis=1), 1e-300)
    _, sizes, mixes = np.linalg.svd(np.linalg.qr(gradients.T / lengths, mode="r"))
    loose = (np.abs(mixes[sizes < TIED]) > 0.05).any(axis=0)
    if values is not None and not loose.any():
        errors = np.std(values - fitted) * np.linalg.norm(mixes.T / sizes, axis=1)
        loose = curve.positive & (errors > WIDEST_LOG * lengths)
    if not loose.any():
        return None
    names = listing(list(compress(curve.natural_names, loose)))
    return (
        f"the records in {source} do not determine {names} in `{curve.text}`: other values fit as "
        f"well as {point}. That happens where parameters do one job, where the records stop long "
        "before a plateau, where time is not counted from the curve's beginning, or where a "
        "positive parameter is best below 0. Use a curve with fewer parameters, a `formula` with a "
        "number in place of one, or `positive: false`."
    )
