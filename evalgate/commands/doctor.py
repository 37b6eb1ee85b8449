"""`evalgate doctor`: one trial of one case on each side, and what that says of the set-up."""

import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from evalgate.baselines.holding import Holding
from evalgate.baselines.suite_baseline import Follower, SuiteBaseline
from evalgate.calls.addresses import destinations
from evalgate.calls.admission import Budget
from evalgate.calls.path import SuiteCalls
from evalgate.checks.grader import Grader
from evalgate.checks.planning import paid_calls, parts_of
from evalgate.commands.doctor_agents import loaded
from evalgate.commands.dry_run import price_of_a_check
from evalgate.commands.init_suite import toml
from evalgate.config.checks import Length
from evalgate.config.suites import Suite
from evalgate.environments.env_files import loaded_by_code
from evalgate.environments.git import NO_COMMIT, Repository
from evalgate.errors import EvalgateError, MissingKeyError, UsageError
from evalgate.gate.holds import is_stable
from evalgate.integrations.github_event import current_event
from evalgate.integrations.hooks import Hook
from evalgate.progress import Progress
from evalgate.prose import clip, counted, listed
from evalgate.records.baseline_files import baseline_path, read_baseline
from evalgate.records.baselines import Baseline
from evalgate.records.cases import Case
from evalgate.records.previews import Checkup, Finding, SuiteCheckup
from evalgate.records.trials import Trial
from evalgate.redaction import redact_json
from evalgate.repo.base_commit import find_base
from evalgate.repo.dependencies import installers_for, setup_for
from evalgate.repo.finding import Committed
from evalgate.repo.loaded_suite import LoadedSuite, load_suite
from evalgate.repo.options import RunOptions
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree
from evalgate.repo.watch import idle_patterns
from evalgate.reports.document import code
from evalgate.trials.retries import Drawn, OpenSide, SideCalls

_ABOUT_A_KEY = re.compile(
    r"\b(HTTP|code:?) 40[13]\b|api[ _\-]?key|authenticat|unauthori[sz]ed|credentials", re.I
)
# These are ignored by git, and either carried unasked or of no use to a checkout.
_NOT_TO_CARRY = re.compile(r"(^|/)(\.|(__pycache__|node_modules|venv|.*\.(egg-info|pyc|log))(/|$))")
_COMMIT_THEM = "Commit the application's files:", "git add --all && git commit"
_WITHOUT_IT = "While that is so, only cases that `evalgate baseline` has recorded can fail a check."


class _Attempt(NamedTuple):
    """It has a trial, or else the error that was found before any call."""

    trial: Trial | None = None
    refused: EvalgateError | None = None
    # With `proxy` and `reuse`: whether another trial would start with the same request.
    repeats: bool | None = None
    # The model calls that came through the proxy.
    relayed: int = 0

    @property
    def problem(self) -> str | None:
        """Says why there is no reply, if there is none."""
        if self.trial is None:
            return str(self.refused)
        return None if self.trial.reply else self.trial.error or "There was no reply."

    @property
    def passed(self) -> bool:
        return self.trial is not None and self.trial.status == "pass"


def doctor(tree: Tree, suites: Sequence[str], base: str | None, progress: Progress) -> Checkup:
    names, general, revision = tree.project.suite_names(suites), [], None
    errors: list[EvalgateError] = []
    with ExitStack() as stack:
        try:
            if commit := find_base(tree, base, current_event()).commit:
                revision = stack.enter_context(Revision(tree, commit))
        except EvalgateError as error:
            errors.append(error)
            general.append(Finding.of("base", "broken", str(error)))
        examined = [_examine(tree, name, revision, progress, errors) for name in names]
    general.append(_hook(tree.repository))
    every = [*general, *(finding for suite in examined for finding in suite.findings)]
    exit_code = 3 if any(finding.status == "broken" for finding in every) else 0
    if any(isinstance(error, UsageError) for error in errors):
        exit_code = 2
    checkup = Checkup(exit_code=exit_code, suites=tuple(examined), findings=tuple(general))
    return Checkup.model_validate(redact_json(checkup.model_dump(mode="json")))


def _examine(
    tree: Tree, name: str, base: Revision | None, progress: Progress, errors: list[EvalgateError]
) -> SuiteCheckup:
    """An error is added to `errors`, so that it does not keep the next suite from its turn."""
    config, follower, topic = tree.project.config, Follower(tree, base), "baseline"
    settings = config.suites[name]
    try:
        recorded = read_baseline(tree.project.folder, name)
        topic = "runner" if settings.runner else "dataset"
        suite, case = _one_case(_counting_calls(tree, name), name, recorded, progress)
        follower.note(suite)
        topic = "baseline"
        held = follower.baseline(name)
    except EvalgateError as error:
        errors.append(error)
        return SuiteCheckup(name=name, findings=(Finding.of(topic, "broken", str(error)),))
    here = _attempt(suite, case)
    # The rest is about the suite as the user wrote it, with no proxy added to count its calls.
    if suite.settings != settings:
        suite = replace(suite, tree=tree, settings=settings, calls=None)
    findings = _this_side(suite, here)
    if here.refused:
        errors.append(here.refused)
    else:
        findings += [*loaded(suite, case), *_weak_checks(suite)]
    if here.trial and not here.problem:
        findings += [*_model_calls(suite, here), *_reuse(suite, here)]
        findings.append(price_of_a_check(Holding(held, config.gate.policy), here.trial))
    findings += _baseline(suite, held)
    findings.append(_ruled_out(suite, held) or _control(suite, case, here, base))
    findings += _blind_spots(suite)
    return SuiteCheckup(name=name, case=case.id, findings=tuple(findings))


# The trial in the user's own tree


def _one_case(
    tree: Tree, name: str, recorded: Baseline | None, progress: Progress
) -> tuple[LoadedSuite, Case]:
    """Picks one that ought to pass, and that needs the judge if any does."""
    settings = tree.project.config.suites[name]
    entries = recorded.cases.items() if recorded else ()
    stable = {case for case, entry in entries if not (entry.failures or entry.retired)}
    # A test framework lists its cases for free. Another runner's first launch is the trial.
    limit = 1 if settings.runner and settings.runner.lists_cases else None
    only = (min(stable),) if stable and settings.runner and not limit else ()
    suite = load_suite(tree, name, progress, RunOptions(trials=1, limit=limit, cases=only))
    if suite.calls:
        # A trial for `doctor` neither reuses an answer nor stores one.
        suite.calls.replays = None
    return suite, max(
        suite.cases,
        key=lambda case: (case.id in only, case.id in stable, paid_calls(case, settings) > 0),
    )


def _counting_calls(tree: Tree, name: str) -> Tree:
    """Turns the proxy on for this suite, as far as it is sure to redirect no call."""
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
    return tree.beside(project)


def _can_be_counted(settings: Suite) -> bool:
    """A coding agent is left alone, as it chooses its provider by whether an address is set."""
    target = settings.target
    return target.runs_code and not (target.outside_address() or getattr(target, "agent", None))


def _attempt(suite: LoadedSuite, case: Case) -> _Attempt:
    calls = suite.calls or SuiteCalls(suite.settings, Budget(), Progress())
    side, drawn = SideCalls(calls), list[Drawn]()
    # One retry tells a blip from an outage, and keeps nobody waiting.
    side.retries = min(side.retries, 1)
    try:
        # Opened for every case, so that a mistake in any of them is found.
        with closing(OpenSide(suite.runner, suite.cases, side)) as opened:
            calls.each(lambda one: drawn.extend(opened.draw([one.id])), [case])
            keys, repeats = [call.key for call in drawn[0].calls if call.relayed], None
            relayed = calls.coverage.relayed
            if keys and suite.settings.reuse and suite.calls:
                # Long enough for a clock in a prompt to move on. No call of this trial is sent.
                time.sleep(1)
                [again] = opened.replay([case.id], None)
                repeats = any(call.key in keys for call in again.calls)
    except EvalgateError as error:
        return _Attempt(refused=error)
    return _Attempt(drawn[0].trial, None, repeats, relayed)


def _this_side(suite: LoadedSuite, tried: _Attempt) -> list[Finding]:
    """Says how far the trial came, of three steps: the key, the system under test, the checks."""
    system, trial = "runner" if suite.settings.runner else "target", tried.trial
    steps = {each: Finding.of(each, "untried", "Not tried.") for each in ("key", system, "checks")}
    if trial and (reply := trial.reply):
        took = f" in {reply.latency:.2f} s" if reply.latency else ""
        said = f": {code(clip(reply.output, 80))}" if reply.output else "."
        steps["key"] = Finding.of("key", "ok", "No key is missing or refused.")
        steps[system] = Finding.of(system, "ok", f"It answered{took}{said}")
        if not trial.error:
            steps["checks"] = _graded(trial)
    failure = tried.problem or (trial and trial.error)
    if not failure:
        return [*steps.values()]
    if isinstance(tried.refused, MissingKeyError) or (trial and _ABOUT_A_KEY.search(failure)):
        steps["key"] = Finding.of("key", "broken", failure)
        if not suite.settings.env_file and (suite.environment.folder / ".env").is_file():
            advice = f"If it is in `.env`, add to `[suites.{suite.name}]`:"
            steps["key"] = Finding.of("key", "broken", failure, advice, 'env_file = ".env"')
    else:
        in_checks = not tried.problem or (tried.refused and _checks_refuse(suite))
        topic = "checks" if in_checks else system
        steps[topic] = Finding.of(topic, "broken", failure)
    return [*steps.values()]


def _checks_refuse(suite: LoadedSuite) -> bool:
    settings = suite.settings
    try:
        if not settings.runner:
            Grader(settings, suite.cases, suite.environment, target=settings.target).close()
    except EvalgateError:
        return True
    return False


def _graded(trial: Trial) -> Finding:
    if trial.status == "pass":
        return Finding.of("checks", "ok", "They ran, and the case passed.")
    failed = trial.failed_check
    why = f" `{failed.check}`: {' '.join(failed.reason.split()).rstrip('.')}" if failed else ""
    text = f"They ran, and the case failed{why}."
    if any(check.status == "skipped" for check in trial.checks):
        text += " Its paid checks were not tried."
    return Finding.of("checks", "warning", text)


def _model_calls(suite: LoadedSuite, tried: _Attempt) -> Iterator[Finding]:
    """A suite that reaches no model passes whatever happens to the prompt."""
    reply = tried.trial and tried.trial.reply
    if count := tried.relayed or int(not suite.settings.target.runs_code):
        yield Finding.of("model", "ok", f"It made {counted(count, 'model call')}.")
    elif reply and reply.usage and reply.usage.output_tokens:
        yield Finding.of("model", "ok", "It reports a model's tokens.")
    elif not _can_be_counted(suite.settings):
        yield Finding.of("model", "untried", "Its model calls cannot be counted.")
    # Where the suite asks for the proxy, the proxy's own warning says the same.
    elif not (suite.calls and suite.calls.coverage.why_unseen()):
        text = "No call to a model was seen. If this suite makes none, a broken prompt passes."
        advice = (
            "Check that evalgate.toml names the evals that use the real model, with no mock. If it "
            "does, ignore this: evalgate sees only the calls that go to the address in "
            "OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
        )
        yield Finding.of("model", "warning", text, advice)


def _reuse(suite: LoadedSuite, tried: _Attempt) -> Iterator[Finding]:
    """Says whether the suite's own `proxy` and `reuse` have their effect."""
    for note in suite.calls.coverage.notes() if suite.calls else ():
        yield Finding.of("proxy" if suite.settings.proxy else "reuse", "warning", note)
    runs = suite.tree.runs.runs(suite=suite.name, synced=False) if suite.settings.reuse else ()
    last = next((run.header.reuse for run in runs if run.header.reuse), None)
    advice = "Keep timestamps and random ids out of prompts, or fix them while evalgate runs."
    if tried.repeats is False:
        text = "A second trial made other requests than the first, so nearly all will miss."
        yield Finding.of("reuse", "warning", text, advice)
    elif last and last.requests_vary:
        text = "Nearly all of the last run's requests missed, though nothing had changed."
        yield Finding.of("reuse", "warning", text, advice)
    elif tried.repeats:
        yield Finding.of("reuse", "ok", "A second trial made the same requests.")


# The trial in a checkout of the base


def _ruled_out(suite: LoadedSuite, held: SuiteBaseline) -> Finding | None:
    if not (why := suite.settings.why_no_control()):
        return None
    advice, fix = "Remove that, or record a baseline:", f"evalgate baseline --suite {suite.name}"
    if suite.settings.control is not False:
        advice = (
            "Name a deployment of your main branch in `control_url`, or have evalgate serve each, "
            "with `{{port}}` in `url` and a line like this beside it:"
        )
        fix = 'start = ["uvicorn", "app:app", "--port", "{{port}}"]'
    # A baseline that has every case stands in for the base.
    is_recorded = all(held.entry_in_tree(case.id) for case in suite.cases)
    text = f"No earlier commit can be run to compare with, as {why}. {_WITHOUT_IT}"
    return Finding.of("control", "untried" if is_recorded else "warning", text, advice, fix)


def _control(suite: LoadedSuite, case: Case, here: _Attempt, base: Revision | None) -> Finding:
    tree = suite.tree
    if here.problem:
        return Finding.of("control", "untried", "Not tried.")
    if tree.commit == NO_COMMIT:
        text = "There is no commit to compare a change with."
        return Finding.of("control", "warning", text, *_COMMIT_THEM)
    if base and base.suite(suite.name) == suite.settings:
        return _tried(suite, case, here, base, f"The commit to compare with, {base.commit[:7]},")
    # Later changes will have this base, so a setting can be tried before it is merged.
    with Revision(tree, tree.commit) as head:
        path = tree.in_repository(tree.project.path.name)
        head.committed = Committed(path, b"", tree.project.config)
        return _tried(suite, case, here, head, "Your last commit, with today's settings,")


def _tried(suite: LoadedSuite, case: Case, here: _Attempt, revision: Revision, who: str) -> Finding:
    def no_control(text: str, advice: str = "", fix: str = "") -> Finding:
        advice = f"{_WITHOUT_IT} {advice}".strip()
        return Finding.of("control", "warning", f"{who} {text}", advice, fix)

    settings = suite.settings.model_copy(update={"target": suite.settings.target.as_control()})
    try:
        base = suite.against(revision.tree, settings)
    except EvalgateError as error:
        return no_control(f"cannot be checked out: {error}")
    there = _attempt(base, case)
    if problem := there.problem:
        text = f"does not work in a temporary checkout: {problem}"
        return no_control(text, *_what_it_lacks(suite, problem))
    if why := base.environment.why_not_independent():
        advice = "Have the application find its files from its own folder, or by a relative path."
        return no_control(f"{why}, so it would run the change's files.", advice)
    if here.passed and not there.passed:
        text = f"{who} answers, but failed the case that passes here, perhaps by chance."
        return Finding.of("control", "warning", text, *_what_it_lacks(suite, ""))
    return Finding.of("control", "ok", f"{who} works in a temporary checkout.")


def _what_it_lacks(suite: LoadedSuite, problem: str) -> tuple[str, str]:
    """Guesses at advice and a fix, from the files that the user's tree has and a checkout lacks."""

    def is_named(path: str) -> bool:
        return bool(re.search(rf"\b{re.escape(PurePosixPath(path).stem)}\b", problem))

    tree, carried, table = suite.tree, suite.settings.carry, f"`[suites.{suite.name}]`"
    if "`setup`" in problem:
        return "Correct `setup`.", ""
    useful = (path for path in tree.repository.ignored() if not _NOT_TO_CARRY.search(path))
    ignored = sorted({os.path.relpath(path, tree.prefix) for path in useful} - {*carried})
    named = [*filter(is_named, ignored)]
    is_new = any(map(is_named, tree.status.untracked))
    if not named and (is_new or (not ignored and suite.tree_fingerprint)):
        return _COMMIT_THEM
    if likely := named or [path for path in ignored if not path.startswith("../")][:5]:
        advice = f"A checkout lacks what git ignores. Name what it needs in {table}:"
        return advice, f"carry = {toml([*carried, *likely])}"
    advice = "Name any ignored files that it needs in `carry`, or build them with `setup`"
    return f"{advice}, in {table}.", ""


# What takes no trial to see


def _weak_checks(suite: LoadedSuite) -> Iterator[Finding]:
    weak = [
        case.id
        for case in (() if suite.settings.runner else suite.cases)
        if all(
            part.case.expected in (None, "")
            and all(check.negate or isinstance(check, Length) for check in part.checks)
            for part in parts_of(case, suite.settings)
        )
    ]
    if weak:
        text = f"A wrong answer would pass {listed(weak, 3)}, where no check says what is right."
        yield Finding.of("checks", "warning", text, "Add an `expected`, or a positive check.")


def _baseline(suite: LoadedSuite, held: SuiteBaseline) -> Iterator[Finding]:
    """A suite needs none, since a check records what it lacks, so only a useless one warns."""
    if not (held.in_tree and held.in_tree.cases):
        return
    tree, entries = suite.tree, held.in_tree.cases.values()
    policy = tree.project.config.gate.policy
    stable = sum(is_stable(each, policy) and not each.retired for each in entries)
    text = f"It has {stable:,} of {counted(len(entries), 'case')} as passing reliably."
    if stable:
        yield Finding.of("baseline", "ok", text)
    else:
        advice = "Only those can fail a check. Once some pass, record it again:"
        fix = f"evalgate baseline --suite {suite.name}"
        yield Finding.of("baseline", "warning", text, advice, fix)
    path = baseline_path(suite.name)
    is_edited = tree.commit == NO_COMMIT or tree.in_repository(path) in tree.status.changed
    if is_edited or not tree.repository.read(tree.commit, tree.in_repository(path)):
        text = f"`{path}` is not committed, so CI and the hook do not see it."
        fix = f"git add {shlex.quote(path)} && git commit"
        yield Finding.of("baseline", "warning", text, fix=fix)


def _blind_spots(suite: LoadedSuite) -> Iterator[Finding]:
    settings, folder = suite.settings, suite.tree.project.folder
    runs_here = settings.target.runs_code and not settings.target.outside_address()
    shares_packages = runs_here and not settings.setup and settings.control is not False
    if shares_packages and (argv := setup_for(folder, installers_for(folder, suite.tree.root))):
        text = "Both commits run with the packages that you have installed."
        advice = f"To test upgrades too, add to `[suites.{suite.name}]`:"
        yield Finding.of("dependencies", "untried", text, advice, f"setup = {toml(argv)}")
    for pattern in idle_patterns(suite.inputs):
        text = f"`{pattern}` matches no file, so the suite is never skipped."
        yield Finding.of("watch", "warning", text, "Correct it in `watch`.")


def _hook(repository: Repository) -> Finding:
    if Hook(repository).runs_evalgate():
        return Finding.of("hook", "ok", "Pushes are checked.")
    return Finding.of("hook", "untried", "Pushes are not checked.", fix="evalgate hook install")
