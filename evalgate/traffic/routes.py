"""One process's own address at the proxy, by which its calls are matched with its trials."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from evalgate.errors import CallFault
from evalgate.system.model_calls import Request, Route, watcher
from evalgate.traffic.addresses import destinations, past_other_proxies
from evalgate.traffic.forwarding import forward
from evalgate.traffic.launches import LaunchTraffic, ModelCall, NotSent
from evalgate.traffic.relay import Client, the_relay
from evalgate.traffic.requests import is_model_call, key_of
from evalgate.traffic.suites import SuiteTraffic


class ProxiedRoute(Route):
    def __init__(self, suite: SuiteTraffic, variables: Mapping[str, str], folder: Path) -> None:
        self._suite = suite
        self._serving: list[LaunchTraffic] = []
        self._shared = False
        # Since it last began to serve, which for a runner's launch is all of them.
        self._calls: list[ModelCall] = []
        self._addresses: list[str] = []
        changed = past_other_proxies(variables)
        relayed, left_alone = destinations(suite.settings.proxy, variables, folder)
        suite.tally.left_alone |= left_alone
        for name, url in relayed.items():
            address = the_relay().add(f"{url.scheme}://{url.netloc}", self._serve)
            self._addresses.append(address)
            changed[name] = address + url._replace(scheme="", netloc="").geturl()
        super().__init__({**variables, **changed})

    @contextlib.contextmanager
    def serving(self, *, shared: bool = False) -> Iterator[None]:
        launch = _this_launch()
        self._shared, self._calls = shared, []
        self._serving.append(launch)
        try:
            yield
        finally:
            self._serving.remove(launch)

    def hand_over(self) -> bool:
        launch = _this_launch()
        if launch.replays is None and any(call.reused for call in self._calls):
            return False
        launch.calls += self._calls
        return True

    def close(self) -> None:
        for address in self._addresses:
            the_relay().remove(address)

    def _serve(self, request: Request, client: Client) -> None:
        launches = [*self._serving]
        for_real = partial(forward, request, client, self._suite.settings.timeout)
        try:
            if not is_model_call(request):
                for_real()
                return
            own = launches[0].service if launches and not self._shared else "target"
            call = ModelCall(key_of(request), own, relayed=True, shared=self._shared)
            self._calls.append(call)
            if stored := self._suite.answer(call, request, launches, for_real):
                client.reply(200, {"content-type": stored.content_type}, stored.body)
        except NotSent as refusal:
            client.refuse(400, str(refusal))
        except CallFault:
            # The client has been told, and the call's record has the fault.
            pass


def _this_launch() -> LaunchTraffic:
    launch = watcher.get()
    assert isinstance(launch, LaunchTraffic)
    return launch
