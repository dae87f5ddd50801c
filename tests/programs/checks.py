"""Puts a program to every comparison.

The program is held to NumPy. Each transform in turn is held to its definition, in terms of the
function below it, which has passed already. Then the whole is compiled, and held to eager mode.
So is its gradient, on inputs of changing sizes.

Results must agree to rounding. Where they do not, the reference is run again with its last bits
disturbed, and the difference is excused only at elements that this moves about as far.
"""

import re
import warnings
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

import tape
from tests.programs import transforms
from tests.programs.program import ON_NUMPY, ON_TAPE, WIDER, ArrayVariable, weights
from tests.programs.transforms import direction, is_inexact, loss

ULPS = 64  # the error allowed, relative to the largest element or to 1
JITTERS = 12
STEPS = (1e-5, 1e-6, 1e-7)
SLOPE_TOLERANCE = 1e-6
PRODUCTS = re.compile("@|einsum|dot|convolve")
ROOTS = re.compile(r"sqrt\([vx]|cbrt|arccos|\) \*\* |\*\* \(")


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
        self.xs = [x.draw(self.rng) for x in program.inputs]
        self.wide = [x.astype(np.result_type(x, "f8")) if is_inexact(x) else x for x in self.xs]
        self.directions = [direction(x) for x in self.wide if is_inexact(x)]
        self.starts = [program.state.draw(self.rng) for _ in "wu" if program.state]
        self.eps = max(float(np.finfo(x.dtype).eps) for x in self.xs if is_inexact(x))

    def function(
        self, depth, library=ON_TAPE, wide=False, compiled=False, with_gradient=False, **jitter
    ):
        """The program under its first few transforms. It gives its results, then its variables."""
        on_tape = library is ON_TAPE
        variables = [*map(tape.Variable if on_tape else ArrayVariable, self.starts)]
        names = library | (WIDER if wide else {}) | dict(zip("wu", variables))
        f = self.program.define(names, **jitter)
        f = transforms.stacked(self.program.transforms[:depth], f, variables, self.directions)
        f = transforms.grad(f, transforms.plain_loss) if with_gradient else f
        f = tape.function(f) if compiled else f
        # A compiled function borrows arrays that are passed as they are.
        wraps = on_tape and not (compiled and self.program.seed % 2)

        def run(xs, s=0.5):
            for variable, start in zip(variables, self.starts):
                variable.assign(start)
            args = [tape.asarray(np.asarray(x), copy=False) for x in xs] if wraps else xs
            return [*map(np.asarray, f(s, *args)), *map(np.array, variables)]

        return run

    def run(self, depth, xs, s=0.5, **how):
        return self.function(depth, **how)(xs, s)

    def check_all(self):
        xs, others = self.xs, [x.draw(self.rng) for x in self.program.inputs]
        originals = [x.tobytes() for x in xs]
        results = self.run(0, xs)
        self.compare("NumPy", results, partial(self.run, 0, xs, library=ON_NUMPY))
        for depth, name in enumerate(self.program.transforms, 1):
            below, results = results, self.run(depth, xs)
            self.check_transform(name, depth, below, results)

        depth = len(self.program.transforms)
        compiled = self.function(depth, compiled=True)
        traced, replayed = compiled(xs), compiled(others, -1.5)
        self.compare("compiled", traced, partial(self.run, depth, xs), results)
        self.compare("replayed", replayed, partial(self.run, depth, others, -1.5))
        assert [x.tobytes() for x in xs] == originals, "an input changed"
        self.check_sizes()

    def check_sizes(self):
        """One compiled function meets inputs that grow along the axes of some size."""
        size = self.rng.choice(self.program.inputs[0].shape or [0])
        compiled = self.function(0, compiled=True, with_gradient=True)
        for more in range(4):
            shapes = [[n + more * (n == size) for n in x.shape] for x in self.program.inputs]
            inputs = [replace(x, shape=(*n,)) for x, n in zip(self.program.inputs, shapes)]
            xs = [x.draw(self.rng) for x in inputs]
            reference = partial(self.run, 0, xs, with_gradient=True)
            try:
                expected = reference()
            except (tape.ShapeError, tape.IndexingError, tape.linalg.LinAlgError):
                return  # the program has its sizes written in it
            except tape.AxisError:  # a size of 0 has become 1, and `squeeze` has taken that axis
                np.testing.assert_raises(tape.AxisError, compiled, xs)
                return
            self.compare("resized", compiled(xs), reference, expected)

    def check_transform(self, name, depth, below, results):
        count = len(below) - len(self.starts)

        def reference(**how):
            f = self.function(depth - 1, **how)
            if name == "vmap":
                return [*map(np.stack, zip(*map(f, transforms.examples(self.xs))))]
            return f(self.xs)[:count]

        self.compare(name, results[:count], reference, None if name == "vmap" else below[:count])
        # No gradient flows through an assignment, but finite differences would see it.
        if name in ("grad", "jvp") and not self.starts:
            sources = filter(is_inexact, self.xs if name == "grad" else below)
            assert forms(results[count:]) == forms(sources)
            if self.eps > np.finfo(float).eps:
                results = self.widened(depth, count, results)
            self.check_derivatives(name, depth, results[:count], results[count:])

    def widened(self, depth, count, narrow):
        """Finite differences need float64, so a narrower program is held to its wide form."""
        results = self.run(depth, self.wide, wide=True)
        rounded = [y.astype(x.dtype) for x, y in zip(narrow, results)]
        if not any(self.wrong(x, y).any() for x, y in zip(narrow[:count], rounded)):
            again = partial(self.run, depth, self.xs, everywhere=True)
            self.compare("float64", rounded, again, narrow)
        return results

    def check_derivatives(self, name, depth, values, derivatives):
        f = self.function(depth - 1, ON_TAPE if depth > 1 else ON_NUMPY, wide=True)

        def along(step):
            moves = iter(self.directions)
            ys = f([x + step * next(moves) if is_inexact(x) else x for x in self.wide])
            is_alike = all((np.isfinite(y) == np.isfinite(z)).all() for y, z in zip(ys, values))
            return loss(ys) if is_alike else np.nan

        if name == "grad":
            terms = [(g.conj() * d).real[d != 0] for g, d in zip(derivatives, self.directions)]
        else:
            pairs = zip(derivatives, filter(is_inexact, values))
            terms = [(t * weights(y.shape)).real[np.isfinite(y)] for t, y in pairs]
        self.counts[self.check_slope(np.concatenate([[], *terms]), along)] += 1

    def check_slope(self, terms, along):
        slope, estimates = terms.sum(), []
        tolerance = SLOPE_TOLERANCE * (1 + abs(terms[np.isfinite(terms)]).sum())
        for step in STEPS:
            ahead, behind = along(step), along(-step)
            estimates.append((ahead - behind) / (2 * step))
            if abs(estimates[-1] - slope) <= tolerance:
                return "finite differences"
        here, estimate = along(0.0), estimates[1]  # at a corner, the two sides' slopes differ
        doubt = np.ptp([*estimates, (ahead - here) / step, (here - behind) / step])
        if (
            not doubt < 1e-3 * (1 + abs(estimate))
            or abs(estimate - slope) <= tolerance + 10 * doubt
        ):
            return "finite differences, not smooth"
        message = f"the slope is {slope}, and finite differences give {estimate}"
        assert not np.isfinite(slope) and self.is_singular(), message
        return "finite differences, singular"

    def is_singular(self):
        """Whether it meets a documented limit of the rule that zero times infinity is zero."""
        seen = [*self.wide]
        probe = {"jitter": lambda x: seen.append(x) or x, "everywhere": True}
        self.run(0, self.wide, library=ON_NUMPY, wide=True, **probe)
        if PRODUCTS.search(self.program.text) and not all(np.isfinite(x).all() for x in seen):
            return True
        return ROOTS.search(self.program.text) and any((x == 0).any() for x in seen)

    def compare(self, kind, results, reference, expected=None):
        expected = reference() if expected is None else expected
        assert forms(results) == forms(expected), f"{kind}: {forms(results)} for {forms(expected)}"
        wrong, outcome = [*map(self.wrong, results, expected)], kind
        for _ in range(JITTERS):
            if not any(mask.any() for mask in wrong):
                break
            outcome = f"{kind}, ill-conditioned"
            for place, moved in enumerate(reference(jitter=self.jitter)):
                x, y = results[place], expected[place]
                wrong[place] = wrong[place] & (distance(x, y) > 10 * distance(moved, y))
        for place, (x, y, mask) in enumerate(zip(results, expected, wrong)):
            assert not mask.any(), f"{kind}: result {place} has {x[mask][:5]} for {y[mask][:5]}"
        self.counts[outcome] += 1

    def wrong(self, x, y):
        if not is_inexact(y):
            return x != y
        scale = float(abs(y).max(initial=1, where=np.isfinite(y)))
        return distance(x, y) > ULPS * self.eps * scale

    def jitter(self, x):
        """Moves each element by a few ulps of itself or of 1. Zeros stay."""
        if not is_inexact(x):
            return x
        limits = np.finfo(x.dtype)
        scale, shift = self.rng.uniform(-4, 4, (2, *x.shape)).astype(limits.dtype) * limits.eps
        return x * (1 + scale) + shift * (x != 0)


def forms(arrays):
    return [f"{x.dtype}{list(x.shape)}" for x in arrays]


def distance(x, y):
    """It is 0 between two NaNs or equal infinities, and infinite from those to anything else."""
    gap = abs(x.astype(complex) - y)
    is_same = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))
