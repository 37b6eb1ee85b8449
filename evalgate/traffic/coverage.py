"""What the proxy saw of an application's calls, and what a report should say that it missed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from evalgate.config.suites import Suite
from evalgate.prose import counted, listed


@dataclass
class Coverage:
    settings: Suite
    # False where shards made every trial.
    has_trials: bool = False
    # The model calls that came through the proxy, stored answers included.
    relayed: int = 0
    # Trials that ended before any did.
    silent_trials: int = 0
    # Why the proxy did not set each of these variables.
    left_alone: dict[str, str] = field(default_factory=dict)
    # How many real calls had no known usage, for each cause.
    without_usage: Counter[str] = field(default_factory=Counter)
    # The paths of requests that may be paid for, and are not known to be model calls.
    passed_by: set[str] = field(default_factory=set)

    def notes(self) -> Iterator[str]:
        if why := self.why_unseen():
            yield why
        for name, doubt in self.left_alone.items():
            # Few clients ignore the SDKs' own variable, but one that does would explain a silence.
            if name.endswith("_BASE_URL") or not self.relayed:
                yield (
                    f"The proxy left {name} unset, as {doubt}, so a client that relies on it is "
                    "not counted or reused. Set it to the model's address, or list in `proxy` the "
                    "variables that your clients read."
                )
        for cause, calls in self.without_usage.items():
            yield f"The cost of {counted(calls, 'model call')} is unknown: {cause}."
        if self.passed_by:
            yield f"Requests to {listed(sorted(self.passed_by))} were passed on, and not counted."

    def why_unseen(self) -> str | None:
        """Why none of the application's calls can be counted or reused, if one would expect it."""
        proxy, target = self.settings.proxy, self.settings.target
        if self.relayed or not (target.runs_code and self.has_trials):
            return None
        if not proxy:
            advice = (
                "Only a judge's answers can be reused. For the application's, set `watch`, or add "
                "`proxy = true`."
            )
            return advice if self.settings.reuse and not self.settings.reuses_trials else None
        names = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL") if proxy is True else proxy
        remedy = (
            "Only a service that evalgate starts can use it: add `start`."
            if target.outside_address()
            else f"Have the application read its model's address from {' or '.join(names)}, or "
            "list the variable that it reads in `proxy`."
        )
        return f"No call came through the proxy, so none was counted there or reused. {remedy}"
