"""Runs the user's functions, one JSON line in and one out.

This runs under the user's own interpreter, so it needs only the standard library of Python 3.8.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# Before any import: this file's folder must not shadow anything.
sys.path[:] = [entry for entry in sys.path if entry != __file__.rpartition("/")[0]]

import functools
import importlib
import json
import os
import runpy
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

# Run, not imported, so that they take no module name from the user's code.
_failed_calls = runpy.run_path(str(Path(__file__).with_name("failed_calls.py")))["failed_calls"]
_encoded = runpy.run_path(str(Path(__file__).with_name("values.py")))["encoded"]

_RUNNABLE_METHODS = ("invoke", "ainvoke", "stream", "astream", "astream_events")


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _load(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if module.endswith(".py"):
        path = Path(module).resolve()
        sys.path.insert(0, str(path.parent))
        module = path.stem
    function: Any = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    if _is_runnable(function):
        function = function.invoke
    if not callable(function):
        raise TypeError(f"{name} is not a function")
    runs = getattr(function, "__name__", "") in _RUNNABLE_METHODS
    return _for_runnable(function) if runs and _is_runnable(_owner(function)) else function


def _is_runnable(thing: Any) -> bool:
    """Whether it is LangChain's Runnable, which a chain, a model and a compiled graph all are."""
    return any(kind.__name__ == "Runnable" for kind in type(thing).__mro__)


def _owner(method: Any) -> Any:
    return getattr(method, "__self__", None)


def _for_runnable(method: Any) -> Callable[[Any, str], Any]:
    """A function that puts a case's input where a graph takes it, in a thread of its own."""
    state = getattr(_owner(method), "channels", ())
    key = next((key for key in ("messages", "question", "input", "query") if key in state), None)
    remembers = bool(getattr(_owner(method), "checkpointer", None))
    begun: set[str] = set()

    def run(given: Any, session: str) -> Any:
        if key == "messages" and isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if remembers and session in begun and isinstance(given, list):
            given = given[-1:]
        begun.add(session)
        if key and not isinstance(given, dict):
            is_chat = isinstance(given, list) and key != "messages"
            given = {key: given[-1]["content"] if is_chat else given}
        return method(given, {"configurable": {"thread_id": session}})

    return run


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _event_loop() -> Any:
    """One for the worker's life: an async client is tied to the loop that first used it."""
    import asyncio

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def _parameters(function: Any) -> list[str]:
    import inspect

    try:
        return list(inspect.signature(function).parameters)
    except (ValueError, TypeError):
        return []


def _declared(function: Any, request: dict[str, Any]) -> dict[str, Any]:
    """The offered values for which the function has a parameter, after its positional ones."""
    if not request.get("offered"):
        return {}
    names = _parameters(function)[len(request["args"]) :]
    return {name: value for name, value in request["offered"].items() if name in names}


def _describe(error: BaseException) -> str:
    summary = traceback.format_exception_only(type(error), error)[-1].strip()
    here, ours = f"{Path.cwd()}/", str(Path(__file__).parent)
    spots = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        spots.append((error.filename or "", error.lineno))
    own = [
        f" (at {name[len(here) :]}:{line})"
        for name, line in spots
        if name.startswith(here) and not name.startswith(ours) and "site-packages" not in name
    ]
    return summary + (own[-1] if own else "")


def _answer(request: dict[str, Any], wait: Callable[[Any], Any]) -> str:
    """`wait` runs an awaitable to its end."""
    number = request.get("id")
    try:
        function, value = _load(request["function"]), None
        if "args" in request:
            value = function(*request["args"], **_declared(function, request))
        elif "parameters" in request:
            value = _parameters(function)
        if hasattr(value, "__await__"):
            value = wait(value)
        encoded, streamed = _encoded(value, wait)
        head = f'"id": {json.dumps(number)}, "streamed": {json.dumps(streamed)}'
        return f'{{{head}, "value": {encoded}}}'
    except BaseException as error:
        failure = {"id": number, "error": _describe(error), "failed_calls": _failed_calls(error)}
        return json.dumps(failure, default=str)


def _serve_at_once(requests: Iterable[bytes], send: Callable[[str], None]) -> None:
    """Each call gets a thread, and whatever is async runs on the main thread's loop."""
    import asyncio

    loop = _event_loop()

    async def outcome(awaitable: Any) -> tuple[Any, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:
            # A SystemExit would end the loop, and with it every other call.
            return None, error

    def wait(awaitable: Any) -> Any:
        value, error = asyncio.run_coroutine_threadsafe(outcome(awaitable), loop).result()
        if error is not None:
            raise error
        return value

    def answer(request: dict[str, Any]) -> None:
        send(_answer(request, wait))

    def read() -> None:
        for line in requests:
            request = json.loads(line)
            if "function" in request:
                threading.Thread(target=answer, args=[request], daemon=True).start()
            else:
                # A ping, which only a loop that nothing blocks can answer.
                loop.call_soon_threadsafe(send, json.dumps(request))
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    loop.run_forever()


def _serve() -> None:
    # The pipes move aside, so that the function's print and input cannot touch them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:0] = [str(Path.cwd()), str(Path.cwd() / "src")]
    sending = threading.Lock()

    def send(answer: str) -> None:
        with sending:
            answers.write(answer.encode() + b"\n")
            answers.flush()

    for line in requests:
        request = json.loads(line)
        if request.get("at_once"):
            _serve_at_once(requests, send)
        send(_answer(request, lambda awaitable: _event_loop().run_until_complete(awaitable)))


if __name__ == "__main__":
    _serve()
