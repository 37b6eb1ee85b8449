"""The price before it is paid: `--dry-run`, which needs no key, and `doctor`'s line on it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil
from operator import mul
from statistics import fmean, mode

from evalgate.baselines.holding import Holding
from evalgate.baselines.suite_baseline import SuiteBaseline
from evalgate.calls.prices import pricing_of
from evalgate.checks.planning import paid_calls
from evalgate.commands.baseline import trials_to_record
from evalgate.commands.check import Plan, resolve
from evalgate.commands.compare import Variants
from evalgate.config.suites import Policy
from evalgate.config.targets import TargetSettings
from evalgate.gate.limits import pairs_for_a_limit, trials_a_case
from evalgate.gate.recording import FEWEST_TRIALS, NEAR_MISS_TRIALS, near_miss_trials
from evalgate.gate.sampler import WHOLE_SUITE, ceiling
from evalgate.gate.stored_answers import SPOT_CHECKED
from evalgate.integrations.github_event import current_event
from evalgate.progress import Progress
from evalgate.prose import counted
from evalgate.records.cases import Case
from evalgate.records.previews import Finding, Forecast, Outlay, SuiteForecast
from evalgate.records.runs import MeasuredCase
from evalgate.records.trials import Trial, Usage, total_usage
from evalgate.repo.loaded_suite import LoadedSuite, calls_for
from evalgate.repo.options import CheckOptions, RunOptions
from evalgate.repo.scope import Scope
from evalgate.reports.figures import dollars
from evalgate.targets.target import prompts_of
from evalgate.targets.tools import call_count
from evalgate.trials.reusing import LastRequests, trial_keys
from evalgate.trials.summary import spend_of

# Flaky cases come with lucky records, whose retries take about this many in the gate's benchmark.
_FURTHER_FOR_A_FLAKY_CASE = 2.5
# From this price of a check, in dollars or in seconds, `doctor` says how to cut it.
_HIGH_COST, _HIGH_SECONDS = 5, 600
_FEW_TRIALS = 2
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
        own = policy or suite.tree.project.config.gate.policy
        first = _first_trials(suite, cases, trials_to_record(suite.settings, options, own))
        bounds = [
            (max(n, FEWEST_TRIALS), near_miss_trials(n)) if own == "confirm" else (n, n)
            for n in first
        ]
        further = sum(most - usual for usual, most in bounds)
        suites.append(_forecast(suite, cases, [usual for usual, _ in bounds], further, scope=scope))
    return _total(suites)


def forecast_check(scope: Scope, options: CheckOptions, progress: Progress) -> Forecast:
    base = scope.base(options.base, current_event())
    with resolve(scope, replace(options, no_calls=True), progress, base) as resolved:
        total = _total(_of_check(plan, options, scope) for plan in resolved.plans)
        not_run = {suite.full_name: suite.reason for suite in resolved.settled}
        return total.model_copy(update={"not_run": not_run})


def _of_check(plan: Plan, options: CheckOptions, scope: Scope) -> SuiteForecast:
    suite, cases = plan.suite, plan.cases
    for_all = options.trials or (1 if options.quick else None)
    first = _first_trials(suite, cases, for_all)
    if not for_all:
        first = [plan.base_trials.get(case.id, n) for case, n in zip(cases, first, strict=True)]
    block_size = WHOLE_SUITE if suite.settings.runner else 1
    trials_a_block = min(block_size, len(cases))
    usual, most = 0, _most_further_trials(plan.holding, cases, sum(first))
    if plan.package.gate.policy == "confirm":
        usual = min(_usual_further_trials(plan, sum(first)), most)
    if stored := _share_stored(suite, cases, first, options, plan.choice.tags):
        spot = min(SPOT_CHECKED, len(cases))
        usual, most = round(usual * (1 - stored)) + spot, most + spot
    if plan.limits and not options.filtered and cases:
        fewest, at_most = (2 * pairs * trials_a_block for pairs in pairs_for_a_limit(block_size))
        usual += 0 if options.quick else fewest
        most += at_most + len(cases) * trials_a_case(len(cases), block_size)
    screening = [0] * len(cases) if options.shards else first
    forecast = _forecast(suite, cases, screening, most, usual, stored, scope=scope)
    return forecast.model_copy(
        update={"why": plan.choice.by_reason(), "left_out": len(plan.choice.left_out)}
    )


def price_of_a_check(
    suite: LoadedSuite, baseline: SuiteBaseline, trial: Trial, policy: Policy
) -> Finding:
    """For `doctor`: what a whole check takes, if every trial is like this one."""
    settings, holding = suite.settings, Holding(baseline, policy)
    first = sum(_first_trials(suite, suite.cases, None))
    usual = first + round(_FURTHER_FOR_A_FLAKY_CASE * holding.records.flaky)
    most = first + _most_further_trials(holding, suite.cases, first)
    reply = trial.reply
    usage = total_usage([reply.usage, trial.judge_usage]) if reply and reply.usage else None
    cost, latency = usage.cost if usage else None, reply.latency if reply else None

    def time_of(trials: int) -> float:
        return (latency or 0) * ceil(trials / settings.concurrency)

    def taking(trials: int) -> str:
        figures = [] if cost is None else [dollars(cost * trials)]
        if seconds := time_of(trials):
            figures.append(f"{seconds / 60:,.0f} min" if seconds >= 120 else f"{ceil(seconds)} s")
        return counted(trials, "trial") + (f" ({', '.join(figures)})" if figures else "")

    text = f"A whole check takes about {taking(min(usual, most))}, and at most {taking(most)}."
    text += " The trial reported no cost: set `price`." if cost is None else ""
    is_high = (cost or 0) * usual >= _HIGH_COST or time_of(usual) >= _HIGH_SECONDS
    if not (is_high and (savings := [*_savings(suite)])):
        return Finding(topic="price", status="ok", text=text)
    advice = " ".join(f"`{line}` {effect}." for line, effect in savings)
    return Finding(topic="price", status="warning", text=text, advice=advice)


def _savings(suite: LoadedSuite) -> Iterator[tuple[str, str]]:
    """Gives each setting that would cut the price, with what it does and what it gives up."""
    settings = suite.settings
    if not settings.watch:
        yield 'watch = ["…"]', "skips a change to other files, and misses any that you leave out"
    if not suite.inputs.tag_patterns and any(case.tags for case in suite.cases):
        yield (
            'watch = ["…/{{tag}}/**"]',
            "runs only the cases whose files changed, and sees an effect on others after the merge",
        )
    if not settings.reuse:
        yield 'reuse = "7d"', "pays once for an unchanged case, and may miss its drift for a week"
    if settings.trials > _FEW_TRIALS:
        yield (
            f"trials = {_FEW_TRIALS}",
            "still catches an outright break, and misses a quarter or more of falls to 50%",
        )


def _most_further_trials(holding: Holding, cases: Sequence[Case], screening: int) -> int:
    """Those that record the base, and those under the ceiling. Limits on metrics add their own."""
    assert holding.suite
    block_size = WHOLE_SUITE if holding.suite.settings.runner else 1
    unrecorded = sum(holding.holds[case.id].reason.held_to == "base" for case in cases)
    blocks = ceiling(screening, block_size) if holding.policy == "confirm" else 0
    return unrecorded * NEAR_MISS_TRIALS + blocks * min(block_size, len(cases))


def _usual_further_trials(plan: Plan, screening: int) -> int:
    """Goes by the last check or, with none, by how many of the recorded cases are flaky."""
    for run in plan.suite.tree.runs.runs(suite=plan.suite.name):
        header = run.header
        if header.command == "check" and header.further_trials is not None and not header.reused:
            screened = sum(case.candidate.trials for case in run.cases() if case.candidate)
            return round(header.further_trials * screening / (screened or 1))
    share = 1 - len(plan.choice.left_out) / len(plan.suite.cases)
    return round(_FURTHER_FOR_A_FLAKY_CASE * plan.holding.records.flaky * share)


def _of_run(
    suite: LoadedSuite, cases: Sequence[Case], options: RunOptions, scope: Scope | None = None
) -> SuiteForecast:
    trials = _first_trials(suite, cases, options.trials)
    stored = _share_stored(suite, cases, trials, options)
    return _forecast(suite, cases, trials, stored=stored, scope=scope)


def _share_stored(
    suite: LoadedSuite,
    cases: Sequence[Case],
    trials: Sequence[int],
    options: RunOptions,
    tags: Mapping[str, Collection[str]] | None = None,
) -> float:
    """Gives the share of the first trials that `reuse` would answer. Only a check has `tags`."""
    calls = calls_for(suite.tree, suite.settings, options, Progress())
    if not (replays := calls.replays) or replays.fresh:
        return 0
    wanted = {case.id: count for case, count in zip(cases, trials, strict=True)}
    if calls.sees_requests_of("target"):
        stored = LastRequests(suite, replays).stored_trials(wanted)
    else:
        keys = {} if tags is None else trial_keys(suite, cases, tags)
        stored = sum(min(replays.count(keys[case]), wanted[case]) for case in keys)
    return stored / (sum(trials) or 1)


def _first_trials(suite: LoadedSuite, cases: Sequence[Case], for_all: int | None) -> list[int]:
    if for_all is not None:
        return [for_all] * len(cases)
    return [case.trials or suite.settings.trials for case in cases]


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
        config=scope.config_of(suite.tree) if scope else None,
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
    for run in suite.tree.runs.runs(suite=suite.name):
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
