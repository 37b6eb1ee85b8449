"""The price before it is paid: `--dry-run`, which needs no key, and `doctor`'s line on it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil
from operator import add, mul
from statistics import fmean, mode
from typing import Any, NamedTuple

from evalgate.baselines.holding import Holding
from evalgate.baselines.metric_check import limits_in_force
from evalgate.baselines.touched import ChosenCases
from evalgate.calls.prices import pricing_of
from evalgate.checks.planning import paid_calls
from evalgate.commands.baseline import trials_to_record
from evalgate.commands.check import Plan, resolve
from evalgate.commands.compare import Variants
from evalgate.config.suites import Policy, Suite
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
from evalgate.targets.model import prompts_of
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


class _Trials(NamedTuple):
    # Each case's first trials.
    first: Sequence[int]
    # The further ones, of all cases together.
    usual: int = 0
    most: int = 0
    # The share of the first that stored answers would stand in for.
    stored: float = 0


def forecast_run(scope: Scope, options: RunOptions, progress: Progress) -> Forecast:
    return _total(
        _forecast(suite, cases, _of_run(suite, cases, options), config=scope.config_of(suite.tree))
        for suite, cases in scope.selected(replace(options, no_calls=True), progress)
    )


def forecast_variants(variants: Variants, options: RunOptions) -> Forecast:
    return _total(
        _forecast(suite, cases, _of_run(suite, cases, options)).model_copy(update={"name": name})
        for name, (suite, cases) in variants.items()
    ).model_copy(update={"of": "Variant"})


def forecast_baseline(
    scope: Scope, options: RunOptions, progress: Progress, policy: Policy | None
) -> Forecast:
    suites = []
    for suite, cases in scope.selected(replace(options, no_calls=True), progress):
        own = policy or suite.tree.project.config.gate.policy
        most = usual = _first_trials(suite, cases, trials_to_record(suite.settings, options, own))
        if own == "confirm":
            most, usual = [*map(near_miss_trials, usual)], [max(n, FEWEST_TRIALS) for n in usual]
        trials = _Trials(usual, most=sum(most) - sum(usual))
        suites.append(_forecast(suite, cases, trials, config=scope.config_of(suite.tree)))
    return _total(suites)


def forecast_check(scope: Scope, options: CheckOptions, progress: Progress) -> Forecast:
    base = scope.base(options.base, current_event())
    with resolve(scope, replace(options, no_calls=True), progress, base) as resolved:
        not_run = {suite.full_name: suite.reason for suite in resolved.settled}
        return _total((_of_plan(plan, options) for plan in resolved.plans), not_run)


def _of_run(suite: LoadedSuite, cases: Sequence[Case], options: RunOptions) -> _Trials:
    first = _first_trials(suite, cases, options.trials)
    return _Trials(first, stored=_share_stored(suite, cases, first, options))


def _of_plan(plan: Plan, options: CheckOptions) -> SuiteForecast:
    suite, cases, base = plan.suite, plan.cases, plan.holding.base
    for_all = options.trials or (1 if options.quick else None)
    first, raised = _first_trials(suite, cases, for_all), {} if for_all else plan.base_trials
    first = [raised.get(case.id, trials) for case, trials in zip(cases, first, strict=True)]
    screening = _Trials(first, stored=_share_stored(suite, cases, first, options, plan.choice.tags))
    lists_the_base = bool(base and _costs_a_launch(base.settings) and base.may_differ)
    trials = _of_check(plan.holding, cases, screening, options, lists_the_base=lists_the_base)
    if options.shards:
        trials = trials._replace(first=[0] * len(cases))
    why, left_out = _by_reason(plan.choice), len(plan.choice.left_out)
    return _forecast(suite, cases, trials, config=plan.package.config, why=why, left_out=left_out)


def _of_check(
    holding: Holding,
    cases: Sequence[Case],
    screening: _Trials,
    options: CheckOptions,
    *,
    lists_the_base: bool,
) -> _Trials:
    """Adds the trials that record the base, confirm, try stored answers and test limits."""
    suite, screened = holding.suite, sum(screening.first)
    block_size = WHOLE_SUITE if suite.settings.runner else 1
    a_block = min(block_size, len(cases))
    unrecorded = sum(holding.holds[case.id].reason.held_to == "base" for case in cases)
    usual, most = 0, unrecorded * NEAR_MISS_TRIALS
    if holding.policy == "confirm":
        most += ceiling(screened, block_size) * a_block
        confirming = min(_usually_confirming(holding, cases, screened), most)
        usual = round(confirming * (1 - screening.stored))
    if cases and not options.filtered and limits_in_force(holding.base, suite.settings):
        fewest, at_most = (2 * pairs * a_block for pairs in pairs_for_a_limit(block_size))
        usual += 0 if options.quick else fewest
        most += at_most + len(cases) * trials_a_case(len(cases), block_size)
    certain = min(SPOT_CHECKED, len(cases)) if screening.stored else 0
    certain += len(suite.cases) if lists_the_base else 0
    return screening._replace(usual=usual + certain, most=most + certain)


def _costs_a_launch(base: Suite) -> bool:
    """Whether the base's cases, if they are needed, can be listed only by running them all."""
    return bool(base.runner and not base.runner.lists_cases and base.control is not False)


def _usually_confirming(holding: Holding, cases: Sequence[Case], screening: int) -> float:
    """Goes by the last check or, with none, by how many of the recorded cases are flaky."""
    suite = holding.suite
    for run in suite.tree.runs.runs(suite=suite.name):
        header = run.header
        if header.command == "check" and header.further_trials is not None and not header.reused:
            screened = sum(case.candidate.trials for case in run.cases() if case.candidate)
            return header.further_trials * screening / (screened or 1)
    return _FURTHER_FOR_A_FLAKY_CASE * holding.records.flaky * len(cases) / len(suite.cases)


def price_of_a_check(holding: Holding, trial: Trial) -> Finding:
    """Says for `doctor` what the check of a change takes, if every trial is like this one."""
    suite, cases = holding.suite, holding.suite.cases
    screening = _Trials(_first_trials(suite, cases, None))
    is_recorded = all(holding.baseline.current_in_tree(case.id) for case in cases)
    lists_the_base = _costs_a_launch(suite.settings) and not is_recorded
    trials = _of_check(holding, cases, screening, CheckOptions(), lists_the_base=lists_the_base)
    usual, most = (sum(trials.first) + further for further in (trials.usual, trials.most))
    reply = trial.reply
    usage = total_usage([reply.usage, trial.judge_usage]) if reply and reply.usage else None
    cost, latency = usage.cost if usage else None, reply.latency if reply else None

    def time_of(count: int) -> float:
        return (latency or 0) * ceil(count / suite.settings.concurrency)

    def taking(count: int) -> str:
        figures = [] if cost is None else [dollars(cost * count)]
        if seconds := time_of(count):
            figures.append(f"{seconds / 60:,.0f} min" if seconds >= 120 else f"{ceil(seconds)} s")
        return counted(count, "trial") + (f" ({', '.join(figures)})" if figures else "")

    text = f"A whole check takes about {taking(usual)}, and at most {taking(most)}."
    text += " The trial reported no cost: set `price`." if cost is None else ""
    is_high = (cost or 0) * usual >= _HIGH_COST or time_of(usual) >= _HIGH_SECONDS
    advice = " ".join(f"`{line}` {effect}." for line, effect in _savings(suite)) if is_high else ""
    return Finding.of("price", "warning" if advice else "ok", text, advice)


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
    suite: LoadedSuite, cases: Sequence[Case], trials: _Trials, **more: Any
) -> SuiteForecast:
    target, earlier = suite.settings.target, _last_run(suite)
    measured = {case.id: case.calls_a_trial for case in earlier if case.usage}
    counts = [call_count(case, target, measured.get(case.id)) for case in cases]
    usual = [count.usual for count in counts]
    paid = [paid_calls(case, suite.settings) for case in cases]
    if earlier:
        last = spend_of(earlier)
        made = sum(c.calls_a_trial * c.candidate.measured for c in earlier if c.candidate)
        a_call = _priced(suite, target, last.usage, made)
        judging = _priced(suite, suite.settings.judge, last.judge_usage, last.trials)
    else:
        a_call, judging = _priced(suite, target, _guessed_usage(suite, cases, usual), 1), None
    judging = judging if any(paid) else 0

    def outlay(to_target: Sequence[float], further: int, fresh: float) -> Outlay:
        """`to_target` has each case's calls in a trial. The dearest gets the further trials."""

        def in_all(calls: Sequence[float]) -> float:
            return fresh * sum(map(mul, calls, trials.first)) + further * max(calls, default=0)

        cost = None
        if a_call is not None and judging is not None:
            cost = a_call * in_all(to_target) + judging * (fresh * sum(trials.first) + further)
        return Outlay(calls=round(in_all([*map(add, to_target, paid)])), cost=cost)

    guessed = "the prompts' length" if a_call and judging is not None else "nowhere"
    return SuiteForecast(
        name=suite.name,
        cases=len(cases),
        trials=mode(trials.first or [0]),
        trials_vary=len(set(trials.first)) > 1,
        stored_trials=round(trials.stored * sum(trials.first)),
        usual=outlay(usual, trials.usual, 1 - trials.stored),
        worst=outlay([count.most for count in counts], trials.most, 1),
        tokens_from="the last run" if earlier else guessed,
        **more,
    )


def _last_run(suite: LoadedSuite) -> Sequence[MeasuredCase]:
    """Gives the cases of the last run that used any tokens."""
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
    """Gives the dollars each time, at today's price or else as they were billed."""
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
    """Guesses that of the mean call. `calls` has how many each case makes in a trial."""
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


def _total(forecasts: Iterable[SuiteForecast], not_run: dict[str, str] | None = None) -> Forecast:
    def added(outlays: list[Outlay]) -> Outlay:
        costs = [outlay.cost for outlay in outlays]
        cost = None if None in costs else sum(filter(None, costs))
        return Outlay(calls=sum(outlay.calls for outlay in outlays), cost=cost)

    suites = tuple(forecasts)
    usual, worst = added([each.usual for each in suites]), added([each.worst for each in suites])
    return Forecast(usual=usual, worst=worst, suites=suites, not_run=not_run or {})


def _by_reason(choice: ChosenCases) -> dict[str, list[str]]:
    """Groups the ids of the cases that run. It is empty where `watch` has no `{{tag}}`."""
    grouped: dict[str, list[str]] = {}
    for case in choice.cases:
        if why := choice.why[case.id] if isinstance(choice.why, dict) else choice.why:
            grouped.setdefault(why, []).append(case.id)
    return grouped
