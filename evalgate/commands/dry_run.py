"""`--dry-run`: calls and cost, with no call made and no key needed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import mul
from statistics import fmean, mode

from evalgate.analysis.rehearsal import usual_confirmation_trials
from evalgate.analysis.summary import spend_of
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.checks.planning import paid_calls
from evalgate.commands.check import planned
from evalgate.commands.compare import Variants
from evalgate.config.suites import Policy
from evalgate.config.targets import TargetSettings
from evalgate.gate.bounds import most_confirmation_trials, recording_trials, trials_for_limits
from evalgate.gate.stored_answers import SPOT_CHECKED
from evalgate.github.event import current_event
from evalgate.progress import Progress
from evalgate.project.loaded_suite import LoadedSuite
from evalgate.project.options import CheckOptions, RunOptions
from evalgate.project.scope import Scope
from evalgate.project.suite_calls import calls_for
from evalgate.records.cases import Case
from evalgate.records.forecast import Forecast, Outlay, SuiteForecast
from evalgate.records.runs import MeasuredCase
from evalgate.records.trials import Usage
from evalgate.targets.call_counts import call_count
from evalgate.targets.prices import pricing_of
from evalgate.targets.target import prompts_of

# For a suite that has never run.
_CHARACTERS_A_TOKEN = 4
_ASSUMED_OUTPUT_TOKENS = 250
_ASSUMED_IMAGE_TOKENS = 1000


def forecast_run(scope: Scope, options: RunOptions, progress: Progress) -> Forecast:
    return _total(
        _of_run(suite, cases, options, scope)
        for suite, cases in scope.selected(replace(options, no_calls=True), progress)
    )


def forecast_variants(variants: Variants, options: RunOptions) -> Forecast:
    return _total(
        _of_run(suite, cases, options).model_copy(update={"name": name})
        for name, (suite, cases) in variants.items()
    )


def forecast_baseline(
    scope: Scope, options: RunOptions, progress: Progress, policy: Policy | None
) -> Forecast:
    suites = []
    for suite, cases in scope.selected(replace(options, no_calls=True), progress):
        confirm = (policy or suite.workspace.project.config.gate.policy) == "confirm"
        first = _first_trials(suite, cases, options.trials or suite.settings.baseline_trials)
        bounds = [recording_trials(each) if confirm else (each, each) for each in first]
        further = sum(most - usual for usual, most in bounds)
        suites.append(_forecast(suite, cases, [usual for usual, _ in bounds], further, scope=scope))
    return _total(suites)


def forecast_check(scope: Scope, options: CheckOptions, progress: Progress) -> Forecast:
    base = scope.base(options.base, current_event())
    suites = []
    with planned(scope, replace(options, no_calls=True), progress, base) as plans:
        for plan, suite, cases in ((one, *each) for one in plans for each in one.to_run):
            policy = plan.checker.gate.policy
            for_all = options.trials or (1 if options.quick else None)
            trials = for_all or suite.settings.trials
            stable = plan.baselines[suite.name].stable(policy) & {case.id for case in cases}
            further = retries = 0
            if policy == "confirm":
                further = most_confirmation_trials(len(stable), trials)
                retries = _usual_retries(suite, cases, trials, plan.baselines[suite.name])
            screening = _first_trials(suite, cases, 0 if options.shards else for_all)
            if stored := _share_stored(suite, cases, screening, options):
                spot = min(SPOT_CHECKED, len(cases))
                retries, further = round(retries * (1 - stored)) + spot, further + spot
            if plan.limits(suite) and not (options.quick or options.filtered):
                usual, most = trials_for_limits(len(cases), by_launch=bool(suite.settings.runner))
                retries, further = retries + usual, further + most
            suites.append(_forecast(suite, cases, screening, further, retries, stored, scope=scope))
    return _total(suites)


def _of_run(
    suite: LoadedSuite, cases: Sequence[Case], options: RunOptions, scope: Scope | None = None
) -> SuiteForecast:
    trials = _first_trials(suite, cases, options.trials)
    stored = _share_stored(suite, cases, trials, options)
    return _forecast(suite, cases, trials, stored=stored, scope=scope)


def _share_stored(
    suite: LoadedSuite, cases: Sequence[Case], trials: Sequence[int], options: RunOptions
) -> float:
    """Of the first trials, those that `reuse` would answer."""
    calls = calls_for(suite.workspace, suite.settings, options, Progress())
    if not calls.replays or calls.replays.fresh or not calls.sees_requests_of("target"):
        return 0
    from evalgate.trials.last_requests import LastRequests

    wanted = {case.id: count for case, count in zip(cases, trials, strict=True)}
    return LastRequests(suite, calls.replays).stored_trials(wanted) / (sum(trials) or 1)


def _first_trials(suite: LoadedSuite, cases: Sequence[Case], for_all: int | None) -> list[int]:
    if for_all is not None:
        return [for_all] * len(cases)
    return [case.trials or suite.settings.trials for case in cases]


def _usual_retries(
    suite: LoadedSuite, cases: Sequence[Case], trials: int, baseline: SuiteBaseline
) -> int:
    settings = suite.settings
    return usual_confirmation_trials(
        {id: record for id, record in baseline.deciding.cases.items() if not record.retired},
        [case.id for case in cases],
        trials,
        has_control=settings.target.has_control if settings.control is None else settings.control,
        shares_launches=settings.runner is not None,
    )


def _forecast(
    suite: LoadedSuite,
    cases: Sequence[Case],
    trials: Sequence[int],
    further: int = 0,
    retries: int = 0,
    stored: float = 0,
    *,
    scope: Scope | None = None,
) -> SuiteForecast:
    target, earlier = suite.settings.target, _last_run(suite)
    measured = {case.id: case.calls_a_trial for case in earlier if case.usage}
    counts = [call_count(case, target, measured.get(case.id)) for case in cases]
    usual = [count.usual for count in counts]
    paid = [paid_calls(case, suite.settings) for case in cases]
    if last := spend_of(earlier) if earlier else None:
        made = sum(
            case.calls_a_trial * case.candidate.measured for case in earlier if case.candidate
        )
        a_call = _priced(suite, target, last.usage, made)
        judging = _priced(suite, suite.settings.judge, last.judge_usage, last.trials)
    else:
        a_call, judging = _priced(suite, target, _guessed_usage(suite, cases, usual), 1), None
    judging = judging if any(paid) else 0

    def in_all(calls: Sequence[float], more: int, real: float) -> float:
        return real * sum(map(mul, calls, trials)) + more * max(calls, default=0)

    def outlay(to_target: Sequence[float], more: int, real: float = 1) -> Outlay:
        calls = [own + others for own, others in zip(to_target, paid, strict=True)]
        cost = None
        if a_call is not None and judging is not None:
            cost = a_call * in_all(to_target, more, real)
            cost += judging * (real * sum(trials) + more)
        return Outlay(calls=round(in_all(calls, more, real)), cost=cost)

    guessed = a_call and judging is not None
    return SuiteForecast(
        name=suite.name,
        config=scope.config_of(suite.workspace) if scope else None,
        cases=len(cases),
        trials=mode(trials or [0]),
        trials_vary=len(set(trials)) > 1,
        stored_trials=round(stored * sum(trials)),
        usual=outlay(usual, retries, 1 - stored),
        worst=outlay([count.most for count in counts], further),
        tokens_from="the last run" if last else "the prompts' length" if guessed else "nowhere",
    )


def _last_run(suite: LoadedSuite) -> Sequence[MeasuredCase]:
    """The cases of the last run that used any tokens."""
    for run in suite.workspace.runs.runs(suite=suite.name):
        a_variant = run.header.command == "compare"
        same_target = run.header.target_fingerprint == suite.target_fingerprint
        if run.header.finished and (same_target or not a_variant):
            spend = spend_of(cases := run.cases())
            if spend.trials and spend.usage:
                return cases
    return ()


def _priced(
    suite: LoadedSuite, settings: TargetSettings | None, usage: Usage | None, times: float
) -> float | None:
    """Dollars each time: at today's price where there is one, or else as they were billed."""
    if usage is None:
        return None
    cost = None
    if settings and usage.input_tokens is not None and usage.output_tokens is not None:
        pricing = pricing_of(settings, suite.environment.own_variables)
        cost = pricing.cost(usage.input_tokens, usage.output_tokens)
    cost = usage.cost if cost is None else cost
    return None if cost is None else cost / times


def _guessed_usage(
    suite: LoadedSuite, cases: Sequence[Case], calls: Sequence[float]
) -> Usage | None:
    """Of the mean call. `calls` has how many each case makes in a trial."""
    prompts = [] if suite.settings.runner else prompts_of(suite.settings, suite.environment, cases)
    if not prompts:
        return None
    params = getattr(suite.settings.target, "params", {})
    limits = [params.get(key) for key in ("max_tokens", "max_completion_tokens")]
    output = min([_ASSUMED_OUTPUT_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
    sent = []
    for case, prompt, count in zip(cases, prompts, calls, strict=True):
        # A call carries all that came before it, so the mean one has half of what is added.
        later = sum(len(turn.user) for turn in case.turns[1:])
        sent.append((len(prompt) + later / 2) / _CHARACTERS_A_TOKEN + output * (count - 1) / 2)
        sent[-1] += len(case.images) * _ASSUMED_IMAGE_TOKENS
    return Usage(input_tokens=round(fmean(sent, calls)), output_tokens=output)


def _total(forecasts: Iterable[SuiteForecast]) -> Forecast:
    suites = tuple(forecasts)

    def added(outlays: list[Outlay]) -> Outlay:
        costs = [outlay.cost for outlay in outlays]
        cost = None if None in costs else sum(filter(None, costs))
        return Outlay(calls=sum(outlay.calls for outlay in outlays), cost=cost)

    return Forecast(
        usual=added([suite.usual for suite in suites]),
        worst=added([suite.worst for suite in suites]),
        suites=suites,
    )
