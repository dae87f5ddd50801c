"""Puts a program to every comparison.

The program is held to NumPy. Each transform in turn is held to its definition, in terms of the
function below it, which has passed already. Then the whole is compiled, and held to eager mode.

Results must agree to rounding. Where they do not, the reference is run again with its last bits
disturbed, and the difference is excused only at elements that this moves about as far.
"""

import warnings
from collections import Counter

import numpy as np

import tape
from tests.programs import transforms
from tests.programs.program import ON_NUMPY, ON_TAPE, WIDER, ArrayVariable
from tests.programs.transforms import direction, is_inexact, loss

ULPS = 64  # the error allowed, relative to the largest element or to 1
JITTERS = 12
STEPS = (1e-5, 1e-6, 1e-7)
SLOPE_TOLERANCE = 1e-6


def check(program):
    """Raises if anything disagrees. Otherwise it counts the comparisons, by kind and outcome."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        trial = Trial(program)
        trial.check_all()
    return trial.counts


class Trial:
    def __init__(self, program):
        self.program, self.counts = program, Counter()
        self.rng = np.random.default_rng(program.seed)
        self.start = program.state and program.state.draw(self.rng)
        self.eps = max(np.finfo(x.dtype).eps for x in program.inputs if x.dtype[0] in "fc")

    def function(self, depth, library=ON_TAPE, wide=False, compiled=False, **jitter):
        """The program under its first few transforms, from arrays to arrays, with w last."""
        on_tape = library is ON_TAPE
        w = self.start is not None and (tape.Variable if on_tape else ArrayVariable)(self.start)
        f = self.program.define(library | (WIDER if wide else {}) | {"w": w}, **jitter)
        f = transforms.stacked(self.program.transforms[:depth], f, w)
        f = tape.function(f) if compiled else f

        def run(s, *xs):
            if w is not False:
                w.assign(self.start)
            results = f(
                s, *[tape.asarray(np.asarray(x), copy=False) for x in xs] if on_tape else xs
            )
            return [*map(np.asarray, results if w is False else [*results, w])]

        return run

    def check_all(self):
        xs, others = ([x.draw(self.rng) for x in self.program.inputs] for _ in range(2))
        originals = [x.copy() for x in xs]
        results = self.function(0)(0.5, *xs)
        self.compare("NumPy", results, lambda **how: self.function(0, ON_NUMPY, **how)(0.5, *xs))
        for depth, name in enumerate(self.program.transforms, 1):
            below, results = results, self.function(depth)(0.5, *xs)
            self.check_transform(name, depth, xs, below, results)

        compiled = self.function(depth, compiled=True)
        for args, known in ((0.5, *xs), results), ((-0.75, *others), None):
            eager = lambda args=args, **how: self.function(depth, **how)(*args)  # noqa: E731
            self.compare("compiled", compiled(*args), eager, known)
        assert all(a.tobytes() == b.tobytes() for a, b in zip(xs, originals)), "an input changed"

    def check_transform(self, name, depth, xs, below, results):
        def reference(**how):
            f = self.function(depth - 1, **how)
            if name == "vmap":
                return [*map(np.stack, zip(*[f(0.5, *each) for each in transforms.examples(xs)]))]
            return f(0.5, *xs)[:count]

        count = len(below) - (self.start is not None)
        self.compare(name, results[:count], reference, None if name == "vmap" else below[:count])
        # No gradient flows through an assignment, but finite differences would see it.
        if name in ("grad", "jvp") and self.start is None:
            sources = filter(is_inexact, xs if name == "grad" else below)
            for x, derivative in zip(sources, results[count:], strict=True):
                assert (x.shape, x.dtype) == (derivative.shape, derivative.dtype)
            self.check_derivative(name, depth, xs, count, results)

    def check_derivative(self, name, depth, xs, count, results):
        """Finite differences need float64, and a narrower program is held to its wide form."""
        wide = [x.astype(np.result_type(x, "f8")) if is_inexact(x) else x for x in xs]
        if self.eps > np.finfo(float).eps:
            narrow, results = results, self.function(depth, wide=True)(0.5, *wide)
            rounded = [y.astype(x.dtype) for x, y in zip(narrow, results)]
            if not any(self.wrong(*pair).any() for pair in zip(narrow[:count], rounded)):
                again = lambda **how: self.function(depth, everywhere=True, **how)(0.5, *xs)  # noqa: E731
                self.compare("float64", rounded, again, narrow)

        f = self.function(depth - 1, ON_TAPE if depth > 1 else ON_NUMPY, wide=True)
        directions = [direction(x) if is_inexact(x) else None for x in wide]
        finite = [np.isfinite(y) for y in results[:count]]

        def along(step):
            ys = f(
                0.5,
                *[x if d is None else np.asarray(x + step * d) for x, d in zip(wide, directions)],
            )
            is_alike = all((np.isfinite(y) == mask).all() for y, mask in zip(ys, finite))
            return loss(ys) if is_alike else np.nan

        if name == "grad":
            pairs = zip(results[count:], [d for d in directions if d is not None])
            terms = [(g.conj() * d).real[d != 0] for g, d in pairs]
        else:
            pairs = zip(results[count:], filter(is_inexact, results[:count]))
            terms = [(t * transforms.weights(y.shape)).real[np.isfinite(y)] for t, y in pairs]
        self.check_slope(np.concatenate([[], *terms]), along)

    def check_slope(self, terms, along):
        slope, estimates = terms.sum(), []
        tolerance = SLOPE_TOLERANCE * (1 + abs(terms[np.isfinite(terms)]).sum())
        for step in STEPS:
            ahead, behind = along(step), along(-step)
            estimates.append((ahead - behind) / (2 * step))
            if abs(estimates[-1] - slope) <= tolerance:
                self.counts["finite differences"] += 1
                return
        here = along(0.0)  # at a corner, the slopes on its two sides differ
        doubt = np.ptp([*estimates, (ahead - here) / step, (here - behind) / step])
        is_smooth = doubt < 1e-3 * (1 + abs(estimates[1]))
        # A matrix product is exempt from the rule that zero times infinity is zero.
        is_exempt = (
            not np.isfinite(slope) and self.program.has_products and self.program.inputs[0].special
        )
        if is_smooth and not is_exempt and not abs(estimates[1] - slope) <= tolerance + 10 * doubt:
            raise AssertionError(
                f"the slope is {slope}, and finite differences give {estimates[1]}"
            )
        self.counts["finite differences, not smooth"] += 1

    def compare(self, kind, results, reference, expected=None):
        expected = reference() if expected is None else expected
        forms = [[(x.shape, x.dtype) for x in each] for each in (results, expected)]
        assert forms[0] == forms[1], f"{kind}: {forms[0]}, and not {forms[1]}"
        wrong = [self.wrong(x, y) for x, y in zip(results, expected)]
        outcome = kind
        for _ in range(JITTERS):
            if not any(mask.any() for mask in wrong):
                break
            outcome = f"{kind}, ill-conditioned"
            for place, moved in enumerate(reference(jitter=self.jitter)):
                x, y = results[place], expected[place]
                if moved.dtype == y.dtype:
                    wrong[place] = wrong[place] & ~(distance(x, y) <= 10 * distance(moved, y))
        for place, (x, y, mask) in enumerate(zip(results, expected, wrong)):
            assert not mask.any(), f"{kind}: result {place} has {x[mask][:5]} for {y[mask][:5]}"
        self.counts[outcome] += 1

    def wrong(self, x, y):
        if not is_inexact(y):
            return x != y
        return distance(x, y) > ULPS * float(self.eps) * float(
            abs(y).max(initial=1, where=np.isfinite(y))
        )

    def jitter(self, x):
        """Moves each element by a few ulps of itself or of 1. Zeros stay."""
        if not is_inexact(x):
            return x
        limits = np.finfo(x.dtype)
        scale, shift = self.rng.uniform(-4, 4, (2, *x.shape)).astype(limits.dtype) * limits.eps
        return x * (1 + scale) + shift * (x != 0)


def distance(x, y):
    """It is 0 between two NaNs or equal infinities, and infinite from those to anything else."""
    gap = np.nan_to_num(abs(x.astype(complex) - y), nan=np.inf, posinf=np.inf)
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, gap)
