"""The report of a judge's verdicts beside people's labels."""

from collections.abc import Iterator

from evalgate.prose import clip, counted
from evalgate.records.calibration import Calibration, JudgedRow
from evalgate.reports import figures
from evalgate.reports.document import FULL, Block, Bullets, Heading, Quote, Table, code
from evalgate.reports.result import TONES

# Below this, the 95% interval on an agreement of 80% is wider than 11 points either way.
_FEW_LABELS = 50


def compose(calibration: Calibration) -> Iterator[Block]:
    outcome = calibration.result
    word, tone = ("CALIBRATED", None) if outcome == "pass" else (outcome.upper(), TONES[outcome])
    yield Heading(f"{word}: {clip(calibration.reason, 600)}", 1, tone)
    if calibration.labelled:
        yield from _agreement(calibration)
    if calibration.disagreements:
        yield Heading(counted(len(calibration.disagreements), "disagreement"))
    for row in calibration.disagreements:
        yield from _disagreement(row, calibration)
    rows = [(str(r.line), code(r.id), FULL.brief(r.reason)) for r in calibration.unjudged]
    title = f"{counted(len(rows), 'row')} not judged"
    yield from FULL.table(("Line", "Case", "Why"), rows, "rl", title)
    yield Heading("Notes")
    yield Bullets(list(_notes(calibration)))


def _agreement(calibration: Calibration) -> Iterator[Block]:
    yield Table(
        ("Rubric", "Model", "Agrees", "Agreement", "Cohen's kappa"),
        [
            (
                code(each.rubric),
                code(each.model),
                f"{each.agrees:,}/{each.labelled:,}",
                f"{each.agreement:.1%}",
                "undefined" if each.kappa is None else f"{each.kappa:.3f}",
            )
            for each in calibration.judges
        ],
        "llrrr",
    )
    counts = calibration.confusion
    yield Table(
        ("Label", "Judge passes", "Judge fails"),
        [
            ("pass", f"{counts.both_pass:,}", f"{counts.only_human_passes:,}"),
            ("fail", f"{counts.only_judge_passes:,}", f"{counts.both_fail:,}"),
        ],
        "lrr",
    )


def _disagreement(row: JudgedRow, calibration: Calibration) -> Iterator[Block]:
    verdicts = f"labelled {row.human}, judged {row.judge}"
    yield Heading(f"{code(row.id)}, line {row.line}: {verdicts}", 3)
    texts = {"Rubric": row.rubric} if len(calibration.judges) > 1 else {}
    texts |= {"Input": figures.as_text(row.input), "Output": row.output, "Judge": row.reason}
    yield Quote({label: FULL.excerpt(text) for label, text in texts.items()})


def _notes(calibration: Calibration) -> Iterator[str]:
    counts = calibration.confusion
    if calibration.unknown:
        rows = counted(calibration.unknown, "row")
        yield f"The judge answered UNKNOWN on {rows}: counted as disagreeing, and not in kappa."
    if calibration.unlabelled:
        yield f"Left out: {counted(calibration.unlabelled, 'row')} with no label."
    passes = counts.both_pass + counts.only_human_passes
    if bool(passes) != bool(counts.both_fail + counts.only_judge_passes):
        yield "Every label is the same, so this cannot show that the judge tells good from bad."
    if 0 < calibration.labelled < _FEW_LABELS:
        yield f"With under {_FEW_LABELS} labels, these figures are rough."
    cost = calibration.usage.cost if calibration.usage else None
    spent = "" if cost is None else f"; cost {figures.dollars(cost)}"
    yield f"{counted(calibration.calls, 'call')} for {code(calibration.file)}{spent}."
    if calibration.saved:
        yield f"Saved to {code(calibration.saved)}. Commit it, and `check` will cite it."
    else:
        yield "Nothing was saved."
