"""The gate's `Sampler`: this change's trials, and the base commit's when they are wanted."""

from collections.abc import Sequence

from evalgate.baselines.holding import Holding
from evalgate.baselines.metric_check import base_scorer
from evalgate.config.suites import Suite
from evalgate.config.targets import TargetSettings
from evalgate.errors import EvalgateError
from evalgate.gate.sampler import Control, ControlKind, Member, Observation, TrialRequest
from evalgate.prose import listed
from evalgate.repo.inputs import shapes_dependencies
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.options import CheckOptions
from evalgate.trials.source import TrialSource

_SHARED = (
    "the base runs with the installed packages, and this change edits {} "
    "(with `setup`, the base has its own)"
)
_MAY_SHARE = (
    "the base may call a service, an index or a cache built from this change "
    "(if it does not, set `control = true` on the base branch)"
)


class CheckSampler:
    """Nothing is checked out or started until the gate asks for it."""

    def __init__(self, source: TrialSource, holding: Holding, options: CheckOptions) -> None:
        self.source, self._holding, self._base = source, holding, holding.base
        self.block_size, self._problem = source.block_size, holding.why_no_control
        scorer = base_scorer(holding, options)
        scored = {case.id: case for case in scorer.cases} if scorer else {}
        self._base_versions = [*{**scored, **holding.base_versions}.values()]
        self._control: LoadedSuite | None = None
        self._no_base_version: str | None = None

    def sample(self, requests: Sequence[TrialRequest]) -> Sequence[Observation]:
        return self.source.sample(requests)

    def control(self) -> Control:
        if why := self._problem or self._why_it_failed():
            return Control(ControlKind.NONE, why)
        assert self._base
        if self._holding.is_same_tree:
            return Control(ControlKind.SAME_TREE)
        own_dependencies = self._control and self._control.environment.has_own_dependencies
        shared = sorted(filter(shapes_dependencies, self._base.revision.changed))
        if shared and not own_dependencies:
            return Control(ControlKind.SHARES_DEPENDENCIES, _SHARED.format(listed(shared, 2)))
        side = self.source.sides.get(("control", "current"))
        if self._base.settings.control or (side and side.launcher.independent):
            return Control(ControlKind.INDEPENDENT)
        return Control(ControlKind.UNKNOWN, _MAY_SHARE)

    def open_control(self) -> Control:
        if self._base and not (self._control or self._problem):
            today, before = self.source.suite, self._holding.baseline.before
            settings = _as_control(self._base.settings, today.settings.target)
            try:
                tree = self._base.revision.tree
                ids = {case: was.origin.id for case, was in before.items()}
                control = today.against(tree, settings, ids)
                self.source.open_side("control", control.runner)
                if self._base_versions and self._base.loaded:
                    as_on_base = self._base.loaded.against(tree, settings).runner
                    self.source.open_side("control", as_on_base, self._base_versions)
                self._control = control
            except EvalgateError as error:
                self._problem = f"the base cannot run ({_as_a_clause(error)})"
        return self.control()

    def why_no_base_version(self) -> str | None:
        assert self._base and self._base.loaded
        today = self.source.suite
        if not (self._no_base_version or ("candidate", "base") in self.source.sides):
            try:
                runner = self._base.loaded.against(today.tree, today.settings).runner
                self.source.open_side("candidate", runner, self._base_versions)
            except EvalgateError as error:
                self._base_versions, self._no_base_version = [], _as_a_clause(error)
        return self._no_base_version

    def same_as_base(self, members: Sequence[Member]) -> set[Member]:
        return self.source.same_on_the_base(members)

    def _why_it_failed(self) -> str | None:
        if stopped := self.source.why_gave_up("control"):
            return f"the base's calls failed ({stopped.rstrip('.')})"
        why = self._control and self._control.environment.why_not_independent()
        return f"the base {why.rstrip('.')}" if why else None


def _as_control(settings: Suite, today: TargetSettings) -> Suite:
    target, parts = settings.target.as_control(), {"type", "model", "base_url"}
    same_model = target.model_dump(include=parts) == today.model_dump(include=parts)
    # One model has one price, so an edit to that alone is no change in cost.
    if today.price and same_model and not target.runs_code:
        target = target.model_copy(update={"price": today.price})
    return settings.model_copy(update={"target": target})


def _as_a_clause(error: EvalgateError) -> str:
    """Puts it on one line, with the end of any log that it quotes."""
    return " ".join(str(error).split()).rstrip(".")
