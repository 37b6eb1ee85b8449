"""What a report should say of a suite's model calls."""

from collections.abc import Iterator

from evalgate.prose import counted
from evalgate.traffic.suites import SuiteTraffic


def notes_on(traffic: SuiteTraffic) -> Iterator[str]:
    if why := why_not_watched(traffic):
        yield why
    for name, doubt in traffic.tally.left_alone.items():
        # Few clients read only a variable other than the SDKs', and they would explain a silence.
        if name.endswith("_BASE_URL") or not traffic.tally.relayed:
            yield (
                f"The proxy left {name} unset, as {doubt}, so a client that relies on it is not "
                "counted or reused. Set it to the model's address, or list in `proxy` the "
                "variables that your clients read."
            )
    if uncounted := traffic.tally.uncounted:
        yield (
            f"{counted(uncounted, 'model call')} did not say how many tokens were used. A Chat "
            'Completions stream says so with `stream_options={"include_usage": true}`.'
        )
    if traffic.replays and (failure := traffic.replays.store.failure):
        yield f"Some answers could not be stored, and will be paid for again: {failure}."


def why_not_watched(traffic: SuiteTraffic) -> str | None:
    settings = traffic.settings
    if not (settings.target.runs_code and traffic.has_trials) or traffic.tally.relayed:
        return None
    if not settings.proxy:
        return "Only a judge's answers can be reused. For the application's, add `proxy = true`."
    names = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL") if settings.proxy is True else settings.proxy
    remedy = (
        "Only a service that evalgate starts can use it: add `start`."
        if settings.target.outside_address()
        else f"Have the application read its model's address from {' or '.join(names)}, or list "
        "the variable that it reads in `proxy`."
    )
    return f"No call came through the proxy, so none was counted there or reused. {remedy}"
