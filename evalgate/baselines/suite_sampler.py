"""Fresh trials for the gate: of this change, of the base commit, and of edited cases on both."""

import re
from collections.abc import Mapping, Sequence

from evalgate.baselines.base_suite import BaseSuite
from evalgate.config.suites import Suite
from evalgate.config.targets import TargetSettings
from evalgate.errors import EvalgateError
from evalgate.gate.sampler import Observation, TrialRequest
from evalgate.gate.together import Member
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.prose import listed
from evalgate.records.cases import Case
from evalgate.trials.suite_run import SuiteRun

# Without `setup`, both sides run in one environment, built from the candidate's copy of these.
_SHARED_ENVIRONMENT = re.compile(
    r"""
    \.github/(workflows|actions)/.+ | \.circleci/.+ | \.buildkite/.+
    | (.*/)? (
        (.*[\-_.])?(requirements|constraints)([\-_.].*)?\.(txt|in) | requirements/.+
        | pyproject\.toml | setup\.(py|cfg) | Pipfile | (environment|conda).*\.ya?ml | pixi\.toml
        | package\.json | npm-shrinkwrap\.json | .*[\-.]lock(b|\.json|\.ya?ml)? | pylock.*\.toml
        | go\.(mod|sum) | Cargo\.toml | Gemfile | pom\.xml | build\.gradle(\.kts)? | composer\.json
        | Dockerfile.* | (docker-)?compose.*\.ya?ml | \.python-version | \.tool-versions | \.nvmrc
        | \.gitlab-ci\.yml | Jenkinsfile | azure-pipelines\.ya?ml | \.env(rc)?
    )
    """,
    re.VERBOSE,
)


class SuiteSampler:
    """The gate's `Sampler`. Nothing is checked out or started until the gate asks for it."""

    def __init__(
        self, run: SuiteRun, base: BaseSuite | None, base_versions: Mapping[str, Case]
    ) -> None:
        self._run = run
        self._base = base
        self._base_versions = [*base_versions.values()]
        self._problem = _why_none(base, run.suite.settings)
        self._control: LoadedSuite | None = None
        self._sampling = False
        self._no_base_version: str | None = None

    @property
    def shares_launches(self) -> bool:
        return self._run.sides["candidate", "current"].launcher.shares_launches

    def sample(self, requests: Sequence[TrialRequest]) -> Sequence[Observation]:
        if not self._sampling:
            self._sampling = True
            self._run.progress.begin(f"{self._run.suite.name}: confirming", None)
        return self._run.sample(requests)

    def why_no_control(self) -> str | None:
        if self._problem or not self._control:
            return self._problem
        if stopped := self._run.maker.why_gave_up("control"):
            return f"the base's calls failed ({stopped.rstrip('.')})"
        why = self._control.environment.why_not_independent()
        return why and f"the base {why}"

    def open_control(self) -> bool:
        if self._base and not (self._control or self._problem):
            settings = _as_control(self._base.settings, self._run.suite.settings.target)
            try:
                workspace = self._base.revision.workspace
                control = self._run.suite.against(workspace, settings)
                self._run.open_side("control", control.runner)
                if self._base_versions and self._base.loaded:
                    as_on_base = self._base.loaded.against(workspace, settings).runner
                    self._run.open_side("control", as_on_base, self._base_versions)
                self._control = control
            except EvalgateError as error:
                self._problem = f"the base cannot run ({_as_a_clause(error)})"
        return self._control is not None

    def why_distrusted(self) -> str | None:
        assert self._base and self._control
        independent = self._run.sides["control", "current"].launcher.independent
        if not (self._control.settings.control or independent):
            return (
                "the base may call a service or index built from this change "
                "(if it does not, set `control = true` on the base branch)"
            )
        return self.shared_environment()

    def same_as_base(self, cases: Sequence[Member]) -> set[Member]:
        same = set()
        batches = [cases] if self.shares_launches else [[member] for member in cases]
        for batch in batches:
            if base := self._run.sides.get(("control", batch[0][1])):
                same.update(self._run.maker.gives_the_same(batch, base))
        return same

    def shared_environment(self) -> str | None:
        """How this change may have altered the base too."""
        if not (self._base and self._control) or self._control.environment.has_own_dependencies:
            return None
        if shared := sorted(filter(_SHARED_ENVIRONMENT.fullmatch, self._base.revision.changed)):
            return (
                f"this change edits {listed(shared, 2)}, which shapes the base's environment too "
                "(with `setup`, the base has its own)"
            )
        return None

    def why_no_base_version(self) -> str | None:
        assert self._base and self._base.loaded
        today = self._run.suite
        if self._no_base_version or ("candidate", "base") in self._run.sides:
            return self._no_base_version
        try:
            runner = self._base.loaded.against(today.workspace, today.settings).runner
            self._run.open_side("candidate", runner, self._base_versions)
        except EvalgateError as error:
            self._base_versions = []
            self._no_base_version = _as_a_clause(error)
        return self._no_base_version


def _as_control(settings: Suite, today: TargetSettings) -> Suite:
    target = settings.target.as_control()
    # One model has one price, so an edit to that alone is no change in cost.
    if today.price and _same_model(target, today):
        target = target.model_copy(update={"price": today.price})
    return settings.model_copy(update={"target": target})


def _same_model(base: TargetSettings, today: TargetSettings) -> bool:
    parts = {"type", "model", "base_url"}
    return not base.runs_code and base.model_dump(include=parts) == today.model_dump(include=parts)


def _same_request(base: TargetSettings, today: TargetSettings) -> bool:
    address, parts = base.outside_address(), {"method", "headers", "body"}
    same_address = address is not None and address == today.outside_address()
    return same_address and base.model_dump(include=parts) == today.model_dump(include=parts)


def _as_a_clause(error: EvalgateError) -> str:
    """On one line, with the end of any log that it quotes."""
    return " ".join(str(error).split()).rstrip(".")


def _why_none(base: BaseSuite | None, today: Suite) -> str | None:
    if base is None:
        return "there is no base commit with a usable configuration for this suite"
    if base.settings.control is False:
        return "the base sets `control = false`"
    wanted = base.settings.control or base.settings.target.has_control
    if not wanted or _same_request(base.settings.target.as_control(), today.target):
        return "both sides would call the same address (`start` or `control_url` gives a control)"
    return None
