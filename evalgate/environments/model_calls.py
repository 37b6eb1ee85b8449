"""How targets, checks and runners hand their model calls to the suite that pays for them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evalgate.errors import TransientFault
from evalgate.http_errors import fault_of
from evalgate.redaction import excerpt

T = TypeVar("T")


class Request(NamedTuple):
    method: str
    url: str
    headers: tuple[tuple[str, str], ...]
    body: bytes


class Received(NamedTuple):
    origin: str
    status: int
    headers: Mapping[str, str]
    content: bytes
    # Each `Set-Cookie` header, of which `headers` keeps only the last.
    cookies: tuple[str, ...] = ()

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        """Raises a CallFault for anything but JSON that reports no error."""
        try:
            body = json.loads(self.content)
        except (ValueError, RecursionError):
            body = self.content[:4000].decode(errors="replace")
            if self.succeeded:
                raise TransientFault(
                    f"The reply from {self.origin} is not JSON: {excerpt(body, 120)!r}."
                ) from None
        if not self.succeeded or (isinstance(body, dict) and body.get("error")):
            raise fault_of(self.status, self.headers, body, self.origin)
        return body


class Route:
    """The way from one process to its models. This one is direct."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        # Those to start the process with.
        self.variables = variables

    def serving(self, router: "Router", *, shared: bool = False) -> AbstractContextManager[None]:
        """While the process works on this router's trial, and if `shared`, on others too."""
        return nullcontext()

    def hand_over(self, router: "Router") -> bool:
        """Makes its calls so far those of this router's trial. False if they cannot be."""
        return True

    def close(self) -> None:
        pass


class Router:
    """Where the model calls of one trial go. This one sends them straight on, and counts none."""

    def ask(self, request: Request, send: Callable[[], Received], read: Callable[..., T]) -> T:
        """For a call that evalgate makes itself."""
        return read(send())

    def route(self, variables: Mapping[str, str], folder: Path) -> Route:
        """For a process. Raises UsageError if the variables do not say where calls should go."""
        return Route(variables)

    @contextmanager
    def routed(self, variables: Mapping[str, str], folder: Path) -> Iterator[Route]:
        """For a process that starts and ends within the trial."""
        with closing(self.route(variables, folder)) as route, route.serving(self):
            yield route


DIRECT = Router()
