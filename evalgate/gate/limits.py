"""Each limit's verdict: by fresh pairs where there is a control, and else by the baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil

from evalgate.gate.holds import RECORD_ON_THE_BASE, Reason
from evalgate.gate.limit_pairs import Limited, LimitFinding, PairedTest, compare_in_pairs
from evalgate.gate.means import Mean, Running, mean_of, over_cases
from evalgate.gate.sampler import Allowance, Control, Draws, Observation, Sampler
from evalgate.prose import counted
from evalgate.records.trials import Version

_TRIALS, _FEWEST_A_CASE, _MOST_A_CASE = 400, 2, 10


def hold_to_limits(
    metrics: Sequence[Limited], sampler: Sampler, allowance: Allowance
) -> dict[str, LimitFinding]:
    """Limits have caps of their own, so their trials are not under the suite's ceiling."""
    alphas, draws = {m.name: allowance.turn(needed=True) for m in metrics}, Draws(sampler)
    # The base does better than a metric that was signed off, which is what the sign-off says.
    paired = [m for m in metrics if m.cases and m.reason is not Reason.RECORDED_AGAIN]
    tests: dict[str, PairedTest] = {}
    if paired and sampler.open_control().exists:
        tests = {m.name: PairedTest(m, alphas[m.name], draws.block_size) for m in paired}
        compare_in_pairs([*tests.values()], draws)
    found, trials, control = {}, _FreshTrials(draws), sampler.control()
    for metric in metrics:
        why, test = None if control.exists else control.why, tests.get(metric.name)
        if test and test.verdict == "unmeasured" and test.base_gave_too_few:
            why = why or "the base's trials did not give it"
        if test and (test.verdict == "blocked" or not why):
            found[metric.name] = _beside_the_baseline(metric, test.finding(), control)
        else:
            found[metric.name] = _without_control(metric, trials, alphas[metric.name], why)
    return found


def _beside_the_baseline(metric: Limited, finding: LimitFinding, control: Control) -> LimitFinding:
    """A base that has sunk too, or that secretly runs this change, must not give a plain pass."""
    if finding.verdict != "within" or metric.hint != "plainly past":
        return finding
    assert metric.stored and finding.now
    # The first trials may have been stored answers from a bad hour.
    if metric.limit.excess(metric.stored.value, finding.now.value) <= 0:
        return finding
    said = f"{finding.evidence} show the base no better"
    if not control.is_independent:
        return LimitFinding("undecided", f"{said}, but {control.why}", cases=finding.cases)
    return LimitFinding("drifted", said, cases=finding.cases)


def _without_control(
    metric: Limited, trials: "_FreshTrials", alpha: float, why: str | None
) -> LimitFinding:
    cause = f" (no control: {why})" if why else ""
    if not (metric.stored and metric.recorded_cases):
        return LimitFinding(
            "unguarded", f"the baseline has no figure for it over these cases{cause}"
        )
    if metric.name == "latency":
        # The few cases that made real calls may be the slow ones, or the quick ones.
        if not (metric.now and metric.stands_for_record(len(metric.screened))):
            return LimitFinding("not applied", f"too few cases were timed on real calls{cause}")
        past = metric.limit.excess(metric.stored.value, metric.now.value)
        if past > metric.now.less(metric.stored).margin(alpha):
            return LimitFinding("undecided", f"latency only warns against the baseline{cause}")
    elif metric.hint != "within":
        finding = _compare_with_baseline(metric, trials, alpha)
        if finding.verdict == "blocked" and metric.reason is Reason.OTHER_GRADING:
            said = f"it is past its limit{cause}. {RECORD_ON_THE_BASE}"
            return finding._replace(verdict="unmeasured", evidence=said)
        return finding._replace(evidence=finding.evidence + cause)
    return LimitFinding("within", f"held to the baseline{cause}")


def trials_a_case(cases: int, block_size: int) -> int:
    """Gives every case the same number, so that the differences between cases are no noise."""
    wanted = ceil(_TRIALS * block_size / cases)
    return min(max(wanted, _FEWEST_A_CASE), _MOST_A_CASE)


class _FreshTrials:
    """This change's trials, drawn once for all of a suite's limits, and only if one needs them."""

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self._drawn: dict[tuple[str, Version], list[Observation]] = defaultdict(list)

    def of(self, cases: Sequence[str], version: Version) -> Mapping[str, Sequence[Observation]]:
        each = trials_a_case(len(cases), self.draws.block_size)
        missing = [case for case in cases if not self._drawn[case, version]] * each
        members = [(case, version) for case in missing]
        answers = self.draws.alone(members, "candidate", "metrics") if members else ()
        for case, answer in zip(missing, answers, strict=True):
            self._drawn[case, version].append(answer)
        return {case: self._drawn[case, version] for case in cases}


def _compare_with_baseline(metric: Limited, trials: _FreshTrials, alpha: float) -> LimitFinding:
    """The metric has `stored` and `recorded_cases`."""
    stored, limit = metric.stored, metric.limit
    assert stored
    figures = []
    for observations in trials.of(metric.recorded_cases, metric.version).values():
        running = Running()
        for seen in observations:
            if metric.name in seen.metrics:
                running.add(seen.metrics[metric.name])
        figures += [running.figure()] * bool(running.count)
    if not metric.stands_for_record(len(figures)):
        gave = f"{len(figures)} of the {counted(metric.recorded_count, 'case')} in its record"
        return LimitFinding("unmeasured", f"{gave} gave it")
    suite = over_cases(figures)
    now = mean_of(suite, len(figures), by_launch=trials.draws.block_size > 1)
    # The stored mean is uncertain too, and so is an allowance that is a share of it.
    reference = stored._replace(error=stored.error * (1 + limit.share))
    excess = Mean(limit.excess(stored.value, now.value), *now.less(reference)[1:])
    confirmed = excess.freedom > 0 and excess.value > excess.margin(alpha)
    return LimitFinding(
        "blocked" if confirmed else "undecided" if excess.value > 0 else "within",
        f"{counted(suite.count, 'fresh trial')} against the baseline",
        "baseline",
        stored,
        now,
        now.less(stored),
    )
