"""evalgate's own runner: a dataset's cases, put to a target and graded by checks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from evalgate.calls.caller import Caller
from evalgate.checks.fingerprints import fingerprints, own_files
from evalgate.checks.grader import Grader
from evalgate.config.suites import Suite
from evalgate.deadlines import trial_clock
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import DIRECT, Router
from evalgate.errors import CallFault, TransientFault, TrialFault, UserCodeCrash
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.records.cases import Case
from evalgate.records.trials import Reply, Trial
from evalgate.redaction import redact_json
from evalgate.runners.runner import Launcher
from evalgate.runners.suite_dataset import dataset_of
from evalgate.targets.conversation import Conversation
from evalgate.targets.target import Target, open_target
from evalgate.targets.tools import require_known_tools


@dataclass(frozen=True)
class NativeRunner:
    cases: Sequence[Case]
    # The checks and the target may be those of different commits.
    checks: tuple[Suite, Environment]
    system: tuple[Suite, Environment]
    # Its trials go into a baseline.
    recording: bool = False
    notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, settings: Suite, environment: Environment, progress: Progress) -> "NativeRunner":
        dataset = dataset_of(settings, environment.folder)
        for warning in dataset.warnings:
            progress.warn(warning)
        return cls(dataset.cases, (settings, environment), (settings, environment))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        settings, environment = self.checks
        return fingerprints(settings, self.cases, environment.folder)

    def check_files(self) -> set[str]:
        settings, environment = self.checks
        return own_files(settings, self.cases, environment.folder)

    def test_files(self) -> set[str]:
        return set()

    def against(
        self, settings: Suite, environment: Environment, ids: Mapping[str, str] = {}
    ) -> "NativeRunner":
        return replace(self, system=(settings, environment))

    def open(self, cases: Sequence[Case], router: Router = DIRECT) -> Launcher:
        return _Launcher(self, cases, router)


class _Launcher(Launcher):
    def __init__(self, runner: NativeRunner, cases: Sequence[Case], router: Router) -> None:
        settings, environment = runner.checks
        # Across commits, a tool that only one of them has is a difference to measure.
        if runner.system == runner.checks:
            require_known_tools(settings, environment.folder, cases)
        self._retries = settings.retries
        target = runner.system[0].target
        self._has_workspace = target.workspace_paths is not None
        with ExitStack() as stack:
            grader = Grader(
                settings,
                cases,
                environment,
                target=target,
                recording=runner.recording,
                dataset=runner.cases,
                router=router,
            )
            self._grader = stack.enter_context(closing(grader))
            self._target = stack.enter_context(closing(open_target(*runner.system, cases, router)))
            if self._has_workspace:
                datasets = {case.file for case in runner.cases}
                self._target.withhold(datasets | runner.check_files())
            self._open = stack.pop_all()
        self.independent = self._target.independent

    def launch(self, cases: Sequence[Case], call: Caller) -> list[Trial]:
        return [self._trial(case, call) for case in cases]

    def regrade(self, case: Case, trial: Trial, call: Caller) -> Trial | None:
        # A crash fails by any checks.
        if trial.error or not trial.reply:
            return trial
        if self._has_workspace and self._grader.needs_workspace(case):
            return None
        return graded(case, trial.reply, self._grader, call)

    def close(self) -> None:
        self._open.close()

    def _trial(self, case: Case, call: Caller) -> Trial:
        with converse(self._target, case, call, self._retries) as (reply, fault):
            if reply and not fault:
                return graded(case, reply, self._grader, call)
        if isinstance(fault, UserCodeCrash):
            return _redacted(Trial(case=case.id, status="fail", reply=reply, error=str(fault)))
        where = f"Turn {len(reply.turns)}: " if reply and reply.turns else ""
        return _redacted(Trial(case=case.id, status="error", reply=reply, error=f"{where}{fault}"))


def graded(case: Case, reply: Reply, grader: Grader, call: Caller) -> Trial:
    """Checks see the reply as it came; everything after them sees it redacted."""
    return _redacted(grader.grade(case, reply, call))


def _redacted(trial: Trial) -> Trial:
    texts = trial.model_dump(include={"reply", "checks", "error"}, exclude_defaults=True)
    safe = redact_json(texts)
    return trial if safe == texts else Trial.model_validate(trial.model_dump() | safe)


@contextmanager
def converse(
    target: Target, case: Case, call: Caller, retries: int
) -> Iterator[tuple[Reply | None, CallFault | None]]:
    """Give all that was said, and the fault that cut it short. The last turn is the faulty one.

    The conversation ends with the block, and so does its workspace, which checks may need.
    """
    attempts = _Attempts(target, Conversation(case, call.router), retries)
    try:
        yield attempts.to_the_end(call)
    finally:
        target.end(attempts.conversation)


class _Attempts:
    """A target that keeps state may have acted on a turn that it failed to answer. Sent that turn
    again, it would act twice, so its next attempt is the first turn of a new session.
    """

    def __init__(self, target: Target, conversation: Conversation, retries: int) -> None:
        self.conversation = conversation
        self._target = target
        self._retries = retries
        self._restarts = 0
        self._retried = self._must_restart = False

    def to_the_end(self, call: Caller) -> tuple[Reply | None, CallFault | None]:
        try:
            while not self.conversation.is_over:
                # The call may begin a new conversation, so it must come first.
                step = call("target", self._attempt)
                self.conversation.add(step)
        except CallFault as fault:
            if not (self.conversation.case.turns or self.conversation.steps):
                return None, fault
            self.conversation.end_turn()
            return self.conversation.whole(), fault
        return self.conversation.whole(), None

    def _attempt(self, seconds: float) -> Reply:
        if self._must_restart:
            self._restarts += bool(self.conversation.replies)
            self._target.end(self.conversation)
            self.conversation = Conversation(self.conversation.case, self.conversation.router)
            self._must_restart = False
        started = trial_clock()
        try:
            reply = self._target.reply(self.conversation, seconds)
        except TransientFault as fault:
            self._retried, self._must_restart = True, self._target.keeps_state
            if self._must_restart and self.conversation.replies and self._restarts >= self._retries:
                tried = counted(self._restarts + 1, "session")
                raise TrialFault(f"{fault} It failed in {tried}.") from None
            raise
        except UserCodeCrash as crash:
            if trial_clock() - started < seconds or not self.conversation.replies:
                raise
            if self._retried:
                raise TrialFault(f"Retries used up the trial's `timeout`. {crash}") from None
            raise UserCodeCrash(
                f"{crash} That was what the earlier turns left of the trial's `timeout`."
            ) from None
        latency = reply.latency or trial_clock() - started
        return reply.model_copy(update={"latency": round(latency, 6)})
