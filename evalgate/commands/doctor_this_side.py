"""One trial of one case, and what it shows of the key, the target, the checks and the calls."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from evalgate.calls.addresses import destinations
from evalgate.calls.admission import Budget
from evalgate.calls.path import SuiteCalls
from evalgate.checks.grader import Grader
from evalgate.config.suites import Suite
from evalgate.environments.env_files import loaded_by_code
from evalgate.errors import EvalgateError, MissingKeyError
from evalgate.progress import Progress
from evalgate.prose import clip, counted
from evalgate.records.cases import Case
from evalgate.records.previews import Finding
from evalgate.records.trials import Trial
from evalgate.repo.loaded_suite import LoadedSuite
from evalgate.repo.tree import Tree
from evalgate.reports.document import code
from evalgate.trials.retries import Drawn, SideCalls

_ABOUT_A_KEY = re.compile(
    r"\b(HTTP|code:?) 40[13]\b|api[ _\-]?key|authenticat|unauthori[sz]ed|credentials", re.I
)
_VARYING = "Keep timestamps and random ids out of prompts, or fix them while evalgate runs."


class Attempt(NamedTuple):
    """It has a trial, or else the error that was found before any call."""

    trial: Trial | None = None
    refused: EvalgateError | None = None
    # With `proxy` and `reuse`: whether another trial would start with the same request.
    repeats: bool | None = None
    # The model calls that came through the proxy.
    relayed: int = 0

    @property
    def problem(self) -> str | None:
        """Why there is no reply."""
        if self.trial is None:
            return str(self.refused)
        return None if self.trial.reply else self.trial.error or "There was no reply."


def attempt(suite: LoadedSuite, case: Case) -> Attempt:
    calls = suite.calls or SuiteCalls(suite.settings, Budget(), Progress())
    side, drawn = SideCalls(calls), list[Drawn]()
    # One retry tells a blip from an outage, and keeps nobody waiting.
    side.retries = min(side.retries, 1)
    try:
        # Opened for every case, so that a mistake in any of them is found.
        with closing(side.open(suite.runner, suite.cases)) as launcher:
            calls.each(lambda one: drawn.extend(side.draw(launcher, [one])), [case])
            keys, repeats = [call.key for call in drawn[0].calls if call.relayed], None
            relayed = calls.coverage.relayed
            if keys and suite.settings.reuse and suite.calls:
                # Long enough for a clock in a prompt to move on. No call of this trial is sent.
                time.sleep(1)
                [again] = side.replay(launcher, [case], None)
                repeats = any(call.key in keys for call in again.calls)
    except EvalgateError as error:
        return Attempt(refused=error)
    return Attempt(drawn[0].trial, None, repeats, relayed)


def counting_calls(tree: Tree, name: str) -> Tree:
    """The same tree, with the proxy on for this suite, as far as it is sure to redirect no call."""
    config, folder = tree.project.config, tree.project.folder
    settings = config.suites[name]
    if settings.proxy or settings.reuse or not _can_be_counted(settings):
        return tree
    try:
        variables = tree.environment(settings).variables()
        names = [*destinations(True, variables, folder).relayed]
    except EvalgateError:
        return tree
    known = loaded_by_code(folder) | variables
    # Nobody asked for the proxy, so it is held to more than usual. A variable with no value gets
    # one only if its provider's key is there, and no file could be choosing by its absence.
    unset = [each for each in names if not known.get(each)]
    search = ["grep", "-Iil", "--untracked", *(f"-e{each}" for each in unset), "--", ":/"]
    is_read = unset and tree.repository.ask(*search, ":(top,exclude)*.md")
    safe = tuple(
        each
        for each in names
        if each not in unset or (not is_read and known.get(f"{each.partition('_')[0]}_API_KEY"))
    )
    suites = {**config.suites, name: settings.model_copy(update={"proxy": safe or False})}
    project = replace(tree.project, config=config.model_copy(update={"suites": suites}))
    return replace(tree, project=project)


def this_side(suite: LoadedSuite, tried: Attempt) -> Iterator[Finding]:
    system = "runner" if suite.settings.runner else "target"
    trial, problem = tried.trial, tried.problem
    failure = problem or (trial and trial.error) or ""
    if isinstance(tried.refused, MissingKeyError) or (trial and _ABOUT_A_KEY.search(failure)):
        at_fault = "key"
    elif problem:
        at_fault = "checks" if tried.refused and _checks_refuse(suite) else system
    else:
        at_fault = "checks" if failure else ""

    def untried(topic: str) -> Finding:
        if topic == at_fault:
            return Finding(
                topic=topic, status="broken", text=failure, **_variables_fix(suite, topic)
            )
        return Finding(topic=topic, status="untried", text="Not tried.")

    answered = trial and trial.reply
    if answered and at_fault != "key":
        yield Finding(topic="key", status="ok", text="No key is missing or refused.")
    else:
        yield untried("key")
    if answered:
        took = f" in {answered.latency:.2f} s" if answered.latency else ""
        said = f": {code(clip(answered.output, 80))}" if answered.output else "."
        yield Finding(topic=system, status="ok", text=f"It answered{took}{said}")
    else:
        yield untried(system)
    yield _graded(trial) if trial and not at_fault else untried("checks")


def _checks_refuse(suite: LoadedSuite) -> bool:
    if suite.settings.runner:
        return False
    try:
        with closing(
            Grader(suite.settings, suite.cases, suite.environment, target=suite.settings.target)
        ):
            return False
    except EvalgateError:
        return True


def _variables_fix(suite: LoadedSuite, topic: str) -> dict[str, str]:
    unread = not suite.settings.env_file and (suite.environment.folder / ".env").is_file()
    if topic != "key" or not unread:
        return {}
    return {
        "advice": f"If it is in `.env`, add to `[suites.{suite.name}]`:",
        "fix": 'env_file = ".env"',
    }


def _graded(trial: Trial) -> Finding:
    if trial.status == "pass":
        return Finding(topic="checks", status="ok", text="They ran, and the case passed.")
    failed = trial.failed_check
    why = f" `{failed.check}`: {' '.join(failed.reason.split()).rstrip('.')}" if failed else ""
    skipped = any(check.status == "skipped" for check in trial.checks)
    return Finding(
        topic="checks",
        status="warning",
        text=f"They ran, and the case failed{why}." + " Its paid checks were not tried." * skipped,
    )


def model_calls(suite: LoadedSuite, tried: Attempt) -> Iterator[Finding]:
    """A suite that reaches no model passes whatever happens to the prompt."""
    target, reply = suite.settings.target, tried.trial and tried.trial.reply
    if count := tried.relayed or int(not target.runs_code):
        yield Finding(topic="model", status="ok", text=f"It made {counted(count, 'model call')}.")
    elif reply and reply.usage and reply.usage.output_tokens:
        yield Finding(topic="model", status="ok", text="It reports a model's tokens.")
    elif not _can_be_counted(suite.settings):
        yield Finding(topic="model", status="untried", text="Its model calls cannot be counted.")
    # Where the suite asks for the proxy, the proxy's own warning says the same.
    elif not (suite.calls and suite.calls.coverage.why_unseen()):
        yield Finding(
            topic="model",
            status="warning",
            text="No call to a model was seen. If this suite makes none, a broken prompt passes.",
            advice="Check that evalgate.toml names the evals that use the real model, with no "
            "mock. If it does, ignore this: evalgate sees only the calls that go to the address in "
            "OPENAI_BASE_URL or ANTHROPIC_BASE_URL.",
        )


def _can_be_counted(settings: Suite) -> bool:
    """A coding agent is left alone, as it chooses its provider by whether an address is set."""
    target = settings.target
    return target.runs_code and not (target.outside_address() or getattr(target, "agent", None))


def reuse(suite: LoadedSuite, tried: Attempt) -> Iterator[Finding]:
    """Whether the suite's own `proxy` and `reuse` have their effect."""
    settings, topic = suite.settings, "proxy" if suite.settings.proxy else "reuse"
    for note in suite.calls.coverage.notes() if suite.calls else ():
        yield Finding(topic=topic, status="warning", text=note)
    if not settings.reuse:
        return
    runs = suite.tree.runs.runs(suite=suite.name, synced=False)
    last = next((run.header.reuse for run in runs if run.header.reuse), None)
    if tried.repeats is False:
        text = "A second trial made other requests than the first, so nearly all will miss."
        yield Finding(topic="reuse", status="warning", text=text, advice=_VARYING)
    elif last and last.requests_vary:
        text = "Nearly all of the last run's requests missed, though nothing had changed."
        yield Finding(topic="reuse", status="warning", text=text, advice=_VARYING)
    elif tried.repeats:
        yield Finding(topic="reuse", status="ok", text="A second trial made the same requests.")
