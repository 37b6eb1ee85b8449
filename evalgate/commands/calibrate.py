"""`evalgate calibrate`: the judge's verdicts beside people's labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evalgate.calls.path import SuiteCalls
from evalgate.checks.fingerprints import judge_fingerprint
from evalgate.checks.grader import Probes
from evalgate.checks.probes import PaidProbe, Unusable
from evalgate.checks.rubrics import read_rubric
from evalgate.commands.labels import Labelled, judges_of, read_labels
from evalgate.commands.outputs import name_of
from evalgate.errors import CallFault, UsageError
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.records.baseline_files import calibrations_path, read_calibrations, write_calibrations
from evalgate.records.calibration import Agreement, Calibration, Calibrations, Confusion, JudgedRow
from evalgate.redaction import excerpt, redact
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.trials.estimates import cohens_kappa
from evalgate.trials.retries import SideCalls
from evalgate.trials.totals import described, shown_output

_RUBRIC_KEPT = 80


@dataclass
class _RowToJudge:
    """One labelled row before the judge."""

    row: Labelled
    probe: PaidProbe
    judge: str
    rubric: str
    verdict: Literal["pass", "fail", "unknown", "error"] = "error"
    reason: str = ""

    @property
    def human(self) -> Literal["pass", "fail"]:
        return "pass" if self.row.passes else "fail"


def calibrate(
    suite: LoadedSuite,
    path: Path,
    options: RunOptions,
    progress: Progress,
    *,
    output_field: str | None = None,
    min_agreement: float | None = None,
) -> Calibration:
    rows, unlabelled = read_labels(path, suite, output_field)
    folder = suite.tree.project.folder
    earlier = read_calibrations(folder, suite.name)
    calls = SuiteCalls(suite.settings, options.budget, progress, options.concurrency)
    with closing(Probes(suite.settings, suite.environment)) as probes:
        to_judge = [_prepare(row, probes, folder) for row in rows]
        progress.begin(suite.name, len(to_judge))
        _judge_all(to_judge, calls, progress)
        progress.end()

    judged = [each for each in to_judge if each.verdict != "error"]
    unjudged = [_shown(each, calls.stopped) for each in to_judge if each.verdict == "error"]
    judges = _by_judge(judged, suite)
    figures = _figures(judged)
    # A figure from only the rows that happened to be judged is not kept.
    if not unjudged:
        write_calibrations(folder, suite.name, _merged(earlier, judges, suite))
    return Calibration(
        **_conclusion(figures, judges, unjudged, min_agreement),
        **figures,
        suite=suite.name,
        file=name_of(path, suite.tree),
        unlabelled=unlabelled,
        judges=judges,
        disagreements=tuple(_shown(each) for each in judged if each.verdict != each.human),
        unjudged=tuple(unjudged),
        calls=calls.made,
        usage=calls.used,
        saved=None if unjudged else calibrations_path(suite.name),
    )


def _prepare(row: Labelled, probes: Probes, folder: Path) -> _RowToJudge:
    try:
        probe, judge = probes.judge(row.check, row.output.case)
    except Unusable as problem:
        raise UsageError(f"{row.output.case.where}, check `judge`: {problem}") from None
    rubric = excerpt(" ".join(read_rubric(row.check, folder).source.split()), _RUBRIC_KEPT)
    return _RowToJudge(row, probe, judge, rubric)


def _judge_all(to_judge: Sequence[_RowToJudge], calls: SuiteCalls, progress: Progress) -> None:
    side = SideCalls(calls)

    def judge(each: _RowToJudge) -> None:
        call = side.caller(str(id(each)))
        try:
            holds, each.reason, _ = each.probe(each.row.output.reply, call)
            each.verdict = "unknown" if holds is None else "pass" if holds else "fail"
        except CallFault as fault:
            each.reason = str(fault)
        progress.advance()

    calls.each(judge, to_judge)


def _figures(to_judge: Sequence[_RowToJudge]) -> dict[str, Any]:
    """UNKNOWN does not agree, or a judge could look good by answering only the easy rows."""
    seen = Counter((each.human, each.verdict) for each in to_judge)
    confusion = Confusion(
        both_pass=seen["pass", "pass"],
        only_human_passes=seen["pass", "fail"],
        only_judge_passes=seen["fail", "pass"],
        both_fail=seen["fail", "fail"],
    )
    agrees, kappa = confusion.both_pass + confusion.both_fail, cohens_kappa(confusion)
    return {
        "labelled": len(to_judge),
        "agrees": agrees,
        "agreement": round(agrees / len(to_judge), 3) if to_judge else None,
        "kappa": None if kappa is None else round(kappa, 3),
        "confusion": confusion,
        "unknown": seen["pass", "unknown"] + seen["fail", "unknown"],
    }


def _by_judge(to_judge: Sequence[_RowToJudge], suite: LoadedSuite) -> tuple[Agreement, ...]:
    groups: dict[str, list[_RowToJudge]] = defaultdict(list)
    for each in to_judge:
        groups[each.judge].append(each)
    model = suite.settings.judge.model if suite.settings.judge else ""
    return tuple(
        Agreement(judge=judge, model=model, rubric=group[0].rubric, **_figures(group))
        for judge, group in sorted(groups.items())
    )


def _merged(earlier: Calibrations, judges: Sequence[Agreement], suite: LoadedSuite) -> Calibrations:
    """Earlier results stay for as long as the suite has their judge."""
    checks = {id(check): check for case in suite.cases for check in judges_of(case, suite)}
    folder = suite.environment.folder
    in_use = {judge_fingerprint(suite.settings, check, folder) for check in checks.values()}
    kept = {each.judge: each for each in earlier.judges if each.judge in in_use}
    kept |= {each.judge: each for each in judges}
    return Calibrations(judges=tuple(kept[judge] for judge in sorted(kept)))


def _conclusion(
    figures: dict[str, Any],
    judges: Sequence[Agreement],
    unjudged: Sequence[JudgedRow],
    floor: float | None,
) -> dict[str, Any]:
    labelled = figures["labelled"]
    if unjudged:
        reason = f"{labelled:,} of {labelled + len(unjudged):,} rows judged. {unjudged[0].reason}"
        return {"result": "inconclusive", "reason": reason}
    worst = min(judges, key=lambda each: each.agrees / each.labelled)
    if floor and worst.agrees / worst.labelled < floor:
        who = f"the judge of `{worst.rubric}`" if len(judges) > 1 else "the judge"
        reason = f"{who} {_agreed(worst.agrees, worst.labelled)}, under the floor of {floor:.1%}"
        return {"result": "blocked", "reason": reason}
    return {"result": "pass", "reason": f"the judge {_agreed(figures['agrees'], labelled)}"}


def _agreed(agrees: int, labelled: int) -> str:
    return f"agrees with {agrees:,} of {counted(labelled, 'label')} ({agrees / labelled:.1%})"


def _shown(each: _RowToJudge, stopped: str | None = None) -> JudgedRow:
    case = each.row.output.case
    return JudgedRow(
        id=redact(case.id),
        line=case.line,
        rubric=each.rubric,
        human=each.human,
        judge=each.verdict,
        reason=redact(each.reason or stopped or ""),
        input=described(case, "", 0).input,
        output=shown_output(each.row.output.reply),
    )
