"""One launch's attempts, and the model calls that are made within them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from evalgate.calls.answers import Replays
from evalgate.calls.caller import B
from evalgate.calls.path import Call, LaunchCalls, SuiteCalls
from evalgate.environments.model_calls import Received, Request, Route
from evalgate.errors import CallFault, TransientFault
from evalgate.http_errors import is_outage
from evalgate.records.trials import Reply, total_usage

# Long enough for an error that has been passed on to be noted. Other trials' calls go on.
_SHARED_SECONDS = 0.05
# After so many trials with no call through the proxy, the application is taken to bypass it.
_SILENT_TRIALS = 20


class Launch(LaunchCalls):
    def __init__(
        self, suite: SuiteCalls, replays: Replays | None = None, *, may_send: bool = True
    ) -> None:
        super().__init__(replays, may_send)
        self.suite = suite
        # An outage or a budget ended a call, so the answers before it are not at fault.
        self.cut_short = False
        self.slows_others = True

    def attempt(self, service: str, attempt: Callable[[float], B], seconds: float, size: int) -> B:
        """Try a target or a check once. That is the call itself if its requests cannot be seen."""
        first, self.service = len(self.calls), service
        try:
            if not self.suite.sees_requests_of(service):
                call = Call(service, size, self.slows_others)
                return self.suite.pay(call, lambda: attempt(seconds))
            answer = attempt(seconds)
        except TransientFault:
            # The attempt will be made again, so the trial does not rest on its calls.
            del self.calls[first:]
            raise
        finally:
            self.service = "judge"
        if not self.suite.settings.proxy:
            return answer
        if service == "target" and not (self.calls[first:] or self.suite.coverage.relayed):
            self._past_the_proxy(answer, size)
        own = [call for call in self.calls[first:] if call.relayed and not call.shared]
        self.suite.let_end(own)
        if own and isinstance(answer, Reply):
            return cast("B", _with_figures(answer, own))
        return answer

    def ask(self, request: Request, send: Callable[[], Received], read: Callable[..., Any]) -> Any:
        call = Call(self.service, slows_others=self.slows_others)
        return self.suite.ask(call, request, send, read, [self])

    def route(self, variables: Mapping[str, str], folder: Path) -> Route:
        if not self.suite.settings.proxy:
            return Route(variables)
        # The proxy brings an HTTP server and client, which take time to import.
        from evalgate.calls.proxy import ProxiedRoute

        return ProxiedRoute(self.suite, variables, folder)

    def settled_calls(self) -> Collection[Call]:
        """Return the last relayed call of each request, once its outcome is noted.

        An application may get an error and end its trial before the proxy has read that error.
        """
        latest = {call.key: call for call in self.calls if call.relayed}.values()
        self.suite.let_end([call for call in latest if not (call.shared or call.dropped)])
        self.suite.let_end(latest, _SHARED_SECONDS)
        return latest

    def outage(self) -> CallFault | None:
        """Return an outage behind the proxy that the application did not get over by retrying."""
        for call in self.settled_calls():
            if call in self.suite.relaying and not (call.shared or call.dropped):
                return TransientFault("A model call had no reply when the trial ended.")
            if call.fault and is_outage(call.fault):
                return call.fault
        return None

    def _past_the_proxy(self, answer: B, trials: int) -> None:
        """Count an attempt that made no call through the proxy, by what it says that it used."""
        suite, reported = self.suite, answer.usage
        if not self.may_send:
            return
        if reported and (reported.cost or reported.input_tokens):
            suite.pay(Call("target", trials), lambda: answer)
            return
        suite.coverage.silent_trials += trials
        if suite.coverage.silent_trials >= _SILENT_TRIALS and (flag := suite.budget.flag):
            suite.stop(f"`{flag}` cannot be kept, as no call comes through the proxy.")


def _with_figures(reply: Reply, calls: Sequence[Call]) -> Reply:
    waited = sum(call.held for call in calls)
    return reply.model_copy(
        update={
            "usage": total_usage(call.usage for call in calls) or reply.usage,
            "calls": len(calls),
            "model": reply.model or calls[-1].model,
            "latency": reply.latency and round(max(reply.latency - waited, 0), 6),
        }
    )
