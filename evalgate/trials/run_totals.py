"""What a run's trials add up to, without keeping them."""

from collections import defaultdict

from evalgate.records.trials import Trial, Version
from evalgate.trials.totals import CaseTotals, shown_output


class RunTotals:
    def __init__(self) -> None:
        # Of each case's first N trials, and the models that served those.
        self.screening: dict[str, CaseTotals] = defaultdict(CaseTotals)
        self.models: set[str] = set()
        # This change's trials of edited cases, as the base has them.
        self.base_versions: dict[str, CaseTotals] = defaultdict(CaseTotals)
        # What each case's control answered when it passed.
        self.control_outputs: dict[tuple[str, Version], str] = {}

    def add(self, trial: Trial) -> None:
        reply = trial.reply
        if trial.step in ("screen", "again"):
            self.screening[trial.case].add(trial)
            if reply and reply.model:
                self.models.add(reply.model)
        elif reply and trial.side == "control" and trial.status == "pass":
            self.control_outputs.setdefault((trial.case, trial.version), shown_output(reply))
        elif trial.side == "candidate" and trial.version == "base":
            self.base_versions[trial.case].add(trial)
