"""A web service that evalgate starts for one side, from that side's tree, and always stops."""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Hashable, Iterator
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from evalgate.deadlines import Deadline, off_the_clock
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import Router
from evalgate.environments.processes import LoggedProcess, how_it_ended
from evalgate.errors import CallFault, FatalFault, TransientFault, UsageError

_PORT = re.compile(r"\{\{\s*port\s*\}\}")
_POLL_SECONDS = 0.05
# Its connections close a moment before a dying process can be seen to have ended.
_DYING_SECONDS = 1
# A health check that wants a key has answered all the same.
_UP = {*range(200, 400), 401, 403}


class Recipe(NamedTuple):
    """Each part may hold `{{port}}`."""

    start: tuple[str, ...]
    url: str
    ready: str | None
    seconds: float


_running: dict[Hashable, "Service"] = {}
_sharing = threading.Lock()


@contextlib.contextmanager
def service_of(environment: Environment, recipe: Recipe) -> Iterator["Service"]:
    """Targets that would start the same service share it, until the last of them is closed."""
    key = (recipe, frozenset(environment.variables().items()))
    with _sharing:
        service = _running[key] = _running.get(key) or Service(environment, recipe)
        service.users += 1
    try:
        yield service
    finally:
        with _sharing:
            service.users -= 1
            if not service.users:
                _running.pop(key).close()


class Service:
    """It is started when its first trial is due, so that suites do not all hold one at once."""

    def __init__(self, environment: Environment, recipe: Recipe) -> None:
        self.users = 0
        self._recipe, self._environment = recipe, environment
        self._process: LoggedProcess | None = None
        self._failure: str | None = None
        self._lock = threading.Lock()
        with contextlib.ExitStack() as stack:
            # Held until the service starts, so that the port is given to no other.
            self._reserved = stack.enter_context(socket.socket())
            self._reserved.bind(("127.0.0.1", 0))
            self._url = _PORT.sub(str(self._reserved.getsockname()[1]), recipe.url)
            self._host, self._port = _host_and_port(self._url)
            self._argv = environment.program([*map(self.with_port, recipe.start)], "start")
            self._open = stack.pop_all()

    def with_port(self, template: str) -> str:
        return _PORT.sub(str(self._port), template)

    @contextlib.contextmanager
    def answering(self, router: Router) -> Iterator[None]:
        """Wrap a request. A service that is gone stops its side, as no trial can be measured."""
        with off_the_clock(), self._lock:
            if not (self._process or self._failure):
                try:
                    self._start(router)
                except FatalFault as fault:
                    self._failure = str(fault)
        self._require_alive()
        try:
            with self._route.serving(router, shared=True):
                yield
        except CallFault as fault:
            refused = isinstance(fault, TransientFault) and fault.unreachable
            self._require_alive(listening=not refused or self._accepts())
            raise

    def close(self) -> None:
        self._open.close()

    def _start(self, router: Router) -> None:
        self._reserved.close()
        if self._accepts():
            raise FatalFault(
                f"The service was not started, as port {self._port} is taken. Write `{{{{port}}}}` "
                "in `url` and `start`, and each side gets a free port."
            )
        folder, variables = self._environment.folder, self._environment.variables()
        self._route = router.route(variables | {"PORT": str(self._port)}, folder)
        self._open.callback(self._route.close)
        process = LoggedProcess(self._argv, folder, self._route.variables)
        self._process = self._open.enter_context(process)
        # An interrupt makes every deadline expire.
        with Deadline(self._recipe.seconds, lambda: None) as deadline:
            while lacking := self._why_not_ready(deadline.ends - time.monotonic()):
                if (code := process.exit_code(wait=_POLL_SECONDS)) is not None:
                    hint = "" if code else " `start` must stay in the foreground."
                    what = f"{how_it_ended(code)} before it was ready.{hint}"
                    raise FatalFault(f"The service {what} {process.end_of_log()}")
                if deadline.expired:
                    what = f"was not ready within its `start_timeout` of {self._recipe.seconds:g} s"
                    raise FatalFault(f"The service {what}: {lacking}. {process.end_of_log()}")

    def _why_not_ready(self, seconds: float) -> str | None:
        import httpx

        if not self._accepts():
            return f"nothing listens on port {self._port}, which it gets as `{{{{port}}}}` and PORT"
        if not (path := self._recipe.ready):
            return None
        url = urljoin(self._url, self.with_port(path))
        try:
            # Nothing is sent, and only the status is read, so no certificate needs to be trusted.
            with httpx.stream(
                "GET", url, timeout=max(seconds, 1), trust_env=False, verify=False
            ) as reply:
                status = reply.status_code
        except (httpx.HTTPError, httpx.InvalidURL):
            return f"`{path}` gives no reply"
        return None if status in _UP else f"`{path}` gives HTTP {status}"

    def _accepts(self) -> bool:
        try:
            socket.create_connection((self._host, self._port), timeout=1).close()
        except OSError:
            return False
        return True

    def _require_alive(self, *, listening: bool = True) -> None:
        if self._process and not self._failure:
            code = self._process.exit_code(wait=0 if listening else _DYING_SECONDS)
            if code is not None or not (listening or self._accepts()):
                what = "stopped listening" if code is None else how_it_ended(code)
                self._failure = f"The service {what} during the run. {self._process.end_of_log()}"
        if self._failure:
            raise FatalFault(self._failure)


def _host_and_port(url: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    raise UsageError(
        "With `start`, `url` needs the service's port. Write it as http://127.0.0.1:{{port}}/PATH."
    )
