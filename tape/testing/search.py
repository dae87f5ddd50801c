"""Decides whether a gradient is wrong, and finds the op that is to blame."""

from typing import NoReturn

import numpy as np

from tape.autodiff.arguments import cotangents
from tape.autodiff.causes import describe
from tape.core.errors import GradientError
from tape.core.location import locate
from tape.core.recording import Record, label
from tape.gradients.registry import ForwardOp
from tape.gradients.sums import densify
from tape.gradients.walk import backward, upstream
from tape.testing.comparison import Finding, Verdict, compare, compare_modes, neighbours
from tape.testing.errors import GradientCheckError
from tape.testing.subjects import Subject, of_record
from tape.testing.worst import worst_element

_TRANSPOSED = "Forward mode differentiates the rule, so check the rules of the ops that it calls."


class Search:
    """Checks a function as a whole, and its ops one by one if that leaves any doubt."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.kinks: dict[str, None] = {}
        self.forward_mode = True  # whether every rule serves it
        self.order = 1  # of the derivative that is being checked

    def check(self, subject: Subject, order: int) -> None:
        subjects = [subject]  # each is the gradient of the one before
        self._check_last(subjects)
        while self.order < order:
            self.order += 1
            subjects.append(subjects[-1].derivative(self.rng))
            self._check_last(subjects)

    def _check_last(self, subjects: list[Subject]) -> None:
        subject = subjects[-1]
        finding = compare(subject, self.rng)
        if finding.verdict is not Verdict.RIGHT:
            # The last one's ops must be right to first order, those before to second, and so on.
            for depth, lower in enumerate(reversed(subjects)):
                self._check_ops(lower, depth)
            self._judge_whole(subject, finding)
        self._check_forward(subject, is_sharp=finding.verdict is Verdict.RIGHT)

    def _judge_whole(self, subject: Subject, finding: Finding) -> None:
        """Every rule is right, so a disagreement comes of a kink, of rounding, or of a cut."""
        if finding.verdict is Verdict.KINK or (self.kinks and finding.verdict is Verdict.WRONG):
            subject, finding = self._beside(subject, finding)
            if finding.verdict is Verdict.WRONG:
                self._check_ops(subject, 0)
        if finding.verdict is Verdict.WRONG:
            finding = compare(subject, self.rng, _rounding_error(subject))
        if finding.verdict is Verdict.WRONG:
            self._fail(subject, finding, advice=_suspicion(subject))

    def _check_ops(self, whole: Subject, depth: int) -> None:
        for record, subject in _ops(whole):
            for _ in range(depth):
                subject = subject.derivative(self.rng)
            finding = compare(subject, self.rng)
            if finding.verdict is Verdict.KINK:
                self.kinks[f"{label(record)} ({locate(record[3])})"] = None
                subject, finding = self._beside(subject, finding)
            if finding.verdict is Verdict.WRONG:
                self._fail(subject, finding, record)

    def _beside(self, subject: Subject, finding: Finding) -> tuple[Subject, Finding]:
        """At a kink any of several gradients will do, so the rules are judged next to it."""
        for neighbour in neighbours(subject, self.rng):
            return neighbour, compare(neighbour, self.rng)
        return subject, finding

    def _check_forward(self, whole: Subject, is_sharp: bool) -> None:
        """Reverse mode is right by now, and forward mode must agree with it. They may differ at a
        singular point or by rounding, so only where differences are sharp does that count."""
        finding = self._compare_modes(whole)
        if finding.verdict is Verdict.WRONG or not self.forward_mode:
            for record, subject in _ops(whole):
                own = self._compare_modes(subject)
                if own.verdict is Verdict.WRONG and not compare(subject, self.rng).verdict:
                    self._fail(subject, own, record, _TRANSPOSED)
        if finding.verdict is Verdict.WRONG and is_sharp:
            finding = compare_modes(whole, self.rng, _rounding_error(whole))
            if finding.verdict is Verdict.WRONG:
                self._fail(whole, finding)

    def _compare_modes(self, subject: Subject) -> Finding:
        try:
            return compare_modes(subject, self.rng)
        except GradientError:
            self.forward_mode = False
            return Finding(Verdict.UNSURE)

    def _fail(
        self, subject: Subject, finding: Finding, record: Record | None = None, advice: str = ""
    ) -> NoReturn:
        worst, bench = worst_element(subject, finding), subject.bench
        problem = f"the gradient of {label(record)} is wrong" if record else "the gradient is wrong"
        problem += f" at order {self.order}" if self.order > 1 else ""
        problem += " in forward mode" if finding.forward else ""
        detail = (
            f"The derivative of {worst.output} by {worst.input} comes out as {worst.analytic:.8g}, "
            f"but finite differences give {worst.numerical:.8g} "
            f"(in {bench.precision}, to a tolerance of {bench.tolerance:g}). {advice}"
        )
        error = GradientCheckError(problem, detail.strip(), record[3] if record else None)
        error.op_name, error.order = label(record) if record else None, self.order
        error.index, error.analytic, error.numerical = worst.input.position, *worst[2:]
        raise error


def _ops(whole: Subject) -> list[tuple[Record, Subject]]:
    """The records between the inputs and the outputs, each as a subject of its own."""
    with whole.bench.running(keep_values=True):
        recorder, outputs = whole.record()
    records, _ = upstream(recorder.records, [x._id for x in outputs])
    return [(record, op) for record in records if (op := of_record(whole.bench, record))]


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
    stops = [*map(describe, recorder.cuts)] + [
        f"{label(record)} ({locate(record[3])})"
        for record in recorder.records
        if any(x.dtype.kind in "fc" for x in record[0].plan.outputs)
        and True not in record[0].continues
    ]
    if not stops:
        return "Each rule is right by itself. Look for a branch on an exact value, or for a NaN."
    places = ", ".join(dict.fromkeys(stops))
    return f"Each rule is right by itself, but no gradient flows through {places}."
