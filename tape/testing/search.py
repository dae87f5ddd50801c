"""Decides whether a gradient is wrong, and finds the op that is to blame."""

from typing import NoReturn

import numpy as np

from tape.autodiff.arguments import cotangents
from tape.eager.errors import TapeError
from tape.eager.location import Site, locate
from tape.eager.recording import ForwardOp, Record, label
from tape.gradients.sums import densify
from tape.gradients.walk import backward, upstream
from tape.testing.comparison import Finding, Verdict, compare, neighbours
from tape.testing.subjects import Subject, of_record
from tape.testing.worst import Mismatch, worst_element


class GradientCheckError(TapeError, AssertionError):
    """A check failed. `op_name` is the op whose rule is wrong, if one is, and `location` the line
    that called it. At `index` of the worst input, the rules give `analytic` for a derivative and
    finite differences give `numerical`."""

    op_name: str | None = None
    order: int | None = None
    index: tuple[int, ...] | None = None
    analytic: float | None = None
    numerical: float | None = None


class Search:
    """Checks a function as a whole, and its ops one by one if that leaves any doubt."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.kinks: dict[str, None] = {}

    def check(self, subject: Subject, order: int) -> None:
        subjects = [subject]
        self._check_last(subjects)
        while len(subjects) < order:
            subjects.append(subjects[-1].derivative(self.rng))
            self._check_last(subjects)

    def _check_last(self, subjects: list[Subject]) -> None:
        """Each subject is the gradient of the one before."""
        subject = subjects[-1]
        finding = compare(subject, self.rng)
        if finding.verdict is Verdict.RIGHT:
            return
        self._check_ops(subjects)
        if finding.verdict is Verdict.UNSURE:
            return
        if self.kinks or finding.verdict is Verdict.KINK:
            subject, finding = self._beside(subject, finding)
            if finding.verdict is not Verdict.WRONG:
                return
            self._check_ops([subject], len(subjects))
        noise = _rounding_error(subject)
        if compare(subject, self.rng, noise).verdict is Verdict.WRONG:
            _fail("the gradient is wrong", _suspicion(subject), subject, finding, len(subjects))

    def _check_ops(self, subjects: list[Subject], order: int = 0) -> None:
        """The ops of the last subject must be right to first order, those of the one before it
        to second order, and so on."""
        for depth, subject in enumerate(reversed(subjects)):
            for record in _records(subject):
                self._check_op(subject, record, depth, order or len(subjects))

    def _check_op(self, whole: Subject, record: Record, depth: int, order: int) -> None:
        subject = of_record(whole.bench, record)
        if subject is None:
            return
        for _ in range(depth):
            subject = subject.derivative(self.rng)
        finding, name, site = compare(subject, self.rng), label(record), record[3]
        if finding.verdict is Verdict.KINK:
            self.kinks[f"{name} ({locate(site)})"] = None
            subject, finding = self._beside(subject, finding)
        if finding.verdict is Verdict.WRONG:
            _fail(f"the gradient of {name} is wrong", "", subject, finding, order, name, site)

    def _beside(self, subject: Subject, finding: Finding) -> tuple[Subject, Finding]:
        """At a kink any of several gradients will do, so the rules are judged next to it."""
        for neighbour in neighbours(subject, self.rng):
            return neighbour, compare(neighbour, self.rng)
        return subject, finding


def _records(subject: Subject) -> list[Record]:
    """The records between the inputs and the outputs, with every value."""
    with subject.bench.running(keep_values=True):
        recorder, outputs = subject.record()
    return upstream(recorder.records, [x._id for x in outputs])[0]


def _rounding_error(subject: Subject) -> float:
    """How far the outputs move if every op rounds badly. Cancellation makes this large."""
    with subject.bench.running(keep_values=True):
        recorder, outputs = subject.record()
        values = {y._id: y for record in recorder.records for y in ForwardOp(record).outputs}
        found = backward(recorder.records, cotangents("", outputs, None), values)
        effects = [abs(densify(grad)._read() * values[id]._read()) for id, grad in found.items()]
    return subject.bench.eps * float(sum(x[np.isfinite(x)].sum() for x in effects))


def _suspicion(subject: Subject) -> str:
    """What else makes a gradient differ, when each rule is right."""
    with subject.bench.running():
        recorder, _ = subject.record()
    stops = [(cut.how, cut.site) for cut in recorder.cuts] + [
        (label(record), record[3])
        for record in recorder.records
        if any(x.dtype.kind in "fc" for x in record[0].plan.outputs)
        and True not in record[0].continues
    ]
    if not stops:
        return "Each rule is right by itself. Look for a branch on an exact value, or a NaN."
    places = ", ".join(dict.fromkeys(f"{how} ({locate(site)})" for how, site in stops))
    return f"Each rule is right by itself, but no gradient flows through {places}."


def _fail(
    problem: str,
    advice: str,
    subject: Subject,
    finding: Finding,
    order: int,
    name: str | None = None,
    site: Site | None = None,
) -> NoReturn:
    worst, bench = worst_element(subject, finding), subject.bench
    problem += f" at order {order}" if order > 1 else ""
    detail = f"{_describe(worst)} (in {bench.precision}, to a tolerance of {bench.tolerance:g})."
    error = GradientCheckError(problem, f"{detail} {advice}".strip(), site)
    error.op_name, error.order, error.index = name, order, worst.input.position
    error.analytic, error.numerical = worst.analytic, worst.numerical
    raise error


def _describe(worst: Mismatch) -> str:
    return (
        f"The derivative of {worst.output} by {worst.input} comes out as {worst.analytic:.8g}, "
        f"but finite differences give {worst.numerical:.8g}"
    )
