"""`evalgate calibrate`: the judge's verdicts beside people's labels."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from evalgate.calls.caller import Caller
from evalgate.calls.path import SuiteCalls
from evalgate.checks.fingerprints import judge_fingerprint
from evalgate.checks.judge import judge
from evalgate.checks.probes import Context, Probe, Resources, refusing
from evalgate.checks.rubrics import read_rubric
from evalgate.commands.labels import Labelled, judges_of, read_labels
from evalgate.commands.outputs import name_of, work_through
from evalgate.errors import CallFault
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.records.baseline_files import calibrations_path, read_calibrations, write_calibrations
from evalgate.records.calibration import Agreement, Calibration, Calibrations, Confusion, JudgedRow
from evalgate.redaction import excerpt, redact
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import RunOptions
from evalgate.trials.estimates import cohens_kappa
from evalgate.trials.totals import described, shown_output

_RUBRIC_KEPT = 80
_VERDICTS = {True: "pass", False: "fail", None: "unknown"}


def calibrate(
    suite: LoadedSuite,
    path: Path,
    options: RunOptions,
    progress: Progress,
    output_field: str | None,
    min_agreement: float | None,
) -> Calibration:
    labels, unlabelled = read_labels(path, suite, output_field)
    settings, folder = suite.settings, suite.tree.project.folder
    earlier = read_calibrations(folder, suite.name)
    calls = SuiteCalls(settings, options.budget, progress, options.concurrency)
    rows = _judge_all(labels, suite, calls, progress)
    unjudged = tuple(row for row in rows if row.judge == "error")
    judged = [row for row in rows if row.judge != "error"]
    by_judge: dict[str, list[JudgedRow]] = {}
    for label, row in zip(labels, rows, strict=True):
        if row.judge != "error":
            fingerprint = judge_fingerprint(label.check, settings.judge, folder)
            by_judge.setdefault(fingerprint, []).append(row)
    model = settings.judge.model if settings.judge else ""
    judges = tuple(
        Agreement(judge=fingerprint, model=model, rubric=group[0].rubric, **_figures(group))
        for fingerprint, group in sorted(by_judge.items())
    )
    # A figure from only the rows that happened to be judged is not kept.
    if not unjudged:
        write_calibrations(folder, suite.name, _merged(earlier, judges, suite))
    return Calibration(
        **_conclusion(judges, unjudged, min_agreement),
        **_figures(judged),
        suite=suite.name,
        file=name_of(path, suite.tree),
        unlabelled=unlabelled,
        judges=judges,
        disagreements=tuple(row for row in judged if row.judge != row.human),
        unjudged=unjudged,
        calls=calls.made,
        usage=calls.used,
        saved=None if unjudged else calibrations_path(suite.name),
    )


def _judge_all(
    labels: Sequence[Labelled], suite: LoadedSuite, calls: SuiteCalls, progress: Progress
) -> list[JudgedRow]:
    probes: list[Probe] = []

    def ask(at: int, call: Caller) -> tuple[str, str]:
        try:
            ruling = probes[at](labels[at].reply, call)
        except CallFault as fault:
            return "error", str(fault)
        return _VERDICTS[ruling.holds], ruling.reason

    with ExitStack() as opened:
        resources = Resources(suite.settings, suite.environment, opened)
        for label in labels:
            with refusing(label.check, label.case):
                probes.append(judge(label.check, Context(label.check, label.case, resources)))
        answers = work_through(len(labels), ask, suite.name, calls, progress)
    not_asked = ("error", calls.stopped or "")
    return [_row(label, suite, *answers.get(at, not_asked)) for at, label in enumerate(labels)]


def _row(label: Labelled, suite: LoadedSuite, verdict: str, reason: str) -> JudgedRow:
    rubric = read_rubric(label.check, suite.environment.folder).source
    return JudgedRow(
        id=redact(label.case.id),
        line=label.case.line,
        rubric=excerpt(" ".join(rubric.split()), _RUBRIC_KEPT),
        human=_VERDICTS[label.passes],
        judge=verdict,
        reason=redact(reason),
        input=described(label.case, "", 0).input,
        output=shown_output(label.reply),
    )


def _figures(rows: Sequence[JudgedRow]) -> dict[str, Any]:
    """UNKNOWN does not agree, or a judge could look good by answering only the easy rows."""
    seen = Counter((row.human, row.judge) for row in rows)
    confusion = Confusion(
        both_pass=seen["pass", "pass"],
        only_human_passes=seen["pass", "fail"],
        only_judge_passes=seen["fail", "pass"],
        both_fail=seen["fail", "fail"],
    )
    agrees, kappa = confusion.both_pass + confusion.both_fail, cohens_kappa(confusion)
    return {
        "labelled": len(rows),
        "agrees": agrees,
        "agreement": round(agrees / len(rows), 3) if rows else None,
        "kappa": None if kappa is None else round(kappa, 3),
        "confusion": confusion,
        "unknown": seen["pass", "unknown"] + seen["fail", "unknown"],
    }


def _merged(earlier: Calibrations, judges: Sequence[Agreement], suite: LoadedSuite) -> Calibrations:
    """Earlier results stay for as long as the suite has their judge."""
    checks = {id(check): check for case in suite.cases for check in judges_of(case, suite)}
    folder = suite.environment.folder
    in_use = {judge_fingerprint(check, suite.settings.judge, folder) for check in checks.values()}
    kept = {each.judge: each for each in earlier.judges if each.judge in in_use}
    kept |= {each.judge: each for each in judges}
    return Calibrations(judges=tuple(kept[fingerprint] for fingerprint in sorted(kept)))


def _conclusion(
    judges: Sequence[Agreement], unjudged: Sequence[JudgedRow], floor: float | None
) -> dict[str, Any]:
    agrees, labelled = sum(each.agrees for each in judges), sum(each.labelled for each in judges)
    if unjudged:
        reason = f"{labelled:,} of {labelled + len(unjudged):,} rows judged. {unjudged[0].reason}"
        return {"result": "inconclusive", "reason": reason}
    worst = min(judges, key=lambda each: each.agrees / each.labelled)
    if floor and worst.agrees / worst.labelled < floor:
        who = f"the judge of `{worst.rubric}`" if len(judges) > 1 else "the judge"
        reason = f"{who} {_agreed(worst.agrees, worst.labelled)}, under the floor of {floor:.1%}"
        return {"result": "blocked", "reason": reason}
    return {"result": "pass", "reason": f"the judge {_agreed(agrees, labelled)}"}


def _agreed(agrees: int, labelled: int) -> str:
    return f"agrees with {agrees:,} of {counted(labelled, 'label')} ({agrees / labelled:.1%})"
