"""The plugin that evalgate gives the user's pytest. It selects tests and logs how each one ends.

This runs under the user's own interpreter, so it needs only pytest and Python 3.8's standard
library. It is the only Python file in its folder, because that folder goes on PYTHONPATH.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import importlib
import inspect
import json
import os
import py_compile
import re
import runpy
import sys
import traceback
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

_LAUNCH = Path(os.environ["EVALGATE_LAUNCH"])
_FOLDER = str(Path.cwd())
_failed_calls = runpy.run_path(str(Path(__file__).parents[1] / "failed_calls.py"))["failed_calls"]

_NOT_TAGS = {
    *("parametrize", "usefixtures", "filterwarnings", "skip", "skipif", "xfail"),
    *("asyncio", "anyio", "flaky", "timeout", "xdist_group"),
}
# The rest of a deepeval case is what the application answered, which differs in each launch.
_ASKED_IN_DEEPEVAL = ("input", "expected_output", "scenario", "expected_outcome")
_DEEPEST = 20
# A marker changes nothing in what a test asserts, and parameters are fingerprinted one by one.
_MARKING = {"mark", "parametrize", "parameterized"}
_NOT_BEHAVIOUR = {"ctx", "kind", "annotation", "returns", "type_comment"}
# What tests call the answer of the system under test. Earlier names win.
_ANSWER_NAMES = ("answer", "actual", "output", "reply", "response", "completion", "result", "out")
_NOT_AN_ANSWER = re.compile(
    "expected|reference|prompt|question|query|key|token|secret|password|^@py_format|^self$", re.I
)
# Where SDKs and frameworks keep the text of a reply.
_TEXT_PLACES = (
    *("output_text", "final_output", "actual_output", "answer", "output", "response"),
    *("choices", "messages", "message", "content", "text"),
)

# The test that is running.
_running: list[Any] = []

# Installed plugins load next. pytest compiles them itself, which for deepeval takes seconds in
# every launch unless it may keep the result.
sys.dont_write_bytecode = False


def _log(kind: str, **keys: Any) -> None:
    with (_LAUNCH / f"events-{os.getpid()}").open("a") as file:
        file.write(json.dumps({"kind": kind, **keys}) + "\n")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    # The project's own files come next, and their bytecode would make its tree dirty.
    sys.dont_write_bytecode = True


def pytest_configure(config: Any) -> None:
    _log("started")
    # Only a test's first attempt counts, so pytest-rerunfailures would pay for nothing.
    config.option.force_reruns, config.option.reruns = 0, 0


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(items: list[Any]) -> Generator[None, Any, None]:
    for item in items:
        # xdist is about to add the test's group to it. A parameter may be an absolute path.
        item.evalgate_id = _plain(item.nodeid)
    yield
    _log("collected", tests=[_described(item) for item in items])
    if (_LAUNCH / "wanted.json").exists():
        wanted = set(json.loads((_LAUNCH / "wanted.json").read_text()))
        items[:] = [item for item in items if _id_of(item) in wanted]
    _listen_to_deepeval()


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        _log("skipped file", id=report.nodeid, reason=_why_skipped(report))


def pytest_exception_interact(node: Any, call: Any) -> None:
    if isinstance(node, pytest.Collector):
        error = call.excinfo.value
        _log("broken file", id=node.nodeid, **_raised(error.__cause__ or error))


def pytest_runtest_setup(item: Any) -> None:
    _running[:] = [item]
    _log("running", id=_id_of(item))


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: Any) -> Generator[None, Any, None]:
    """Keeps the test's frame, whose variables hold the answer even if the test passes."""
    code = getattr(item, "evalgate_code", None)

    def keep_frame(frame: Any, *_: Any) -> None:
        if frame.f_code is code:
            item.evalgate_frame = frame
            sys.setprofile(None)

    if code and sys.getprofile() is None:
        sys.setprofile(keep_frame)
    yield
    if sys.getprofile() is keep_frame:
        sys.setprofile(None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    error = call.excinfo.value if call.excinfo else None
    ending: dict[str, Any]
    if error is not None and report.skipped and not hasattr(report, "wasxfail"):
        ending = {"status": "skip", "reason": _why_skipped(report)}
    elif error is not None:
        crashed = not isinstance(error, (AssertionError, pytest.fail.Exception))
        ending = {"status": "fail", "crashed": crashed, **_raised(error)}
    elif report.failed and not report.longreprtext.startswith("[XPASS"):
        # A plugin for soft assertions fails the report, and raises nothing.
        ending = {"status": "fail", "reason": report.longreprtext}
    elif call.when == "call":
        ending = {"status": "pass"}
    else:
        return
    # The test's own objects may raise when they are looked at.
    with contextlib.suppress(Exception):
        if call.when == "call":
            ending["said"] = _answer_in(item, error)
    properties = [(str(name), _plain(value)) for name, value in item.user_properties]
    _log("phase", id=_id_of(item), seconds=report.duration, properties=properties, **ending)


def pytest_runtest_logreport(report: Any) -> None:
    # xdist's report for a test that took its worker down.
    if report.when == "???":
        name, reason = _plain(report.nodeid), str(report.longrepr)
        _log("phase", id=name, status="fail", crashed=True, reason=reason)


def pytest_sessionfinish(session: Any) -> None:
    if not hasattr(session.config, "workerinput"):
        _log("finished")
    _keep_installed_bytecode()


def _keep_installed_bytecode() -> None:
    """uv installs packages without any, and compiling an SDK in every launch takes seconds."""
    for module in list(sys.modules.values()):
        with contextlib.suppress(Exception):
            # Not `module.__spec__`, which would load a lazy module.
            spec = object.__getattribute__(module, "__spec__")
            source, lacking = Path(spec.origin), not Path(spec.cached).exists()
            if lacking and "site-packages" in source.parts and os.access(source.parent, os.W_OK):
                py_compile.compile(spec.origin, doraise=True)


def _id_of(item: Any) -> str:
    return str(getattr(item, "evalgate_id", item.nodeid))


def _described(item: Any) -> dict[str, Any]:
    parameters = _plain(item.callspec.params) if hasattr(item, "callspec") else {}
    asked = {name: value for name, value in parameters.items() if name != "expected"}
    path, line, _ = item.reportinfo()
    test = {
        "id": _id_of(item),
        "function": f"{item.parent.nodeid}::{item.originalname}" if parameters else "",
        "parameters": parameters,
        "traits": [part.partition("[")[0] for part in _id_of(item).split("::")],
        "input": next(iter(asked.values())) if len(asked) == 1 else asked or None,
        "expected": parameters.get("expected"),
        "tags": sorted({mark.name for mark in item.iter_markers()} - _NOT_TAGS),
        "file": os.path.relpath(path, _FOLDER),
        "line": (line or 0) + 1,
    }
    # Such items as doctests have no function, and are known by their id.
    with contextlib.suppress(AttributeError, OSError, SyntaxError, TypeError):
        test["source"] = _source_of(item)
    # A condition that cannot be evaluated fails the test itself, when it runs.
    with contextlib.suppress(Exception, pytest.fail.Exception):
        if skip := importlib.import_module("_pytest.skipping").evaluate_skip_marks(item):
            test.update(status="skip", reason=skip.reason)
    return test


def _source_of(item: Any) -> str:
    """A digest of the test's function, without its name, docstring, markers, layout or comments."""
    code = item.evalgate_code = inspect.unwrap(item.function).__code__
    if code.co_name == item.originalname:
        function = _functions_in(code.co_filename).get(code.co_firstlineno)
    else:
        # A decorator hides the function, or the test is another name for it.
        named = [f for f in _functions_in(str(item.path)).values() if f.name == item.originalname]
        function = named[0] if len(named) == 1 else None
    if function is None:
        return ""
    decorators = [each for each in function.decorator_list if not _only_marks(each)]
    given = [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]
    body = function.body[1:] if ast.get_docstring(function) is not None else function.body
    shape = _shape([decorators, sorted({*given} - {"self"}), function.args.defaults, body])
    return hashlib.sha256(json.dumps(shape).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=None)  # noqa: UP033 - Python 3.8 has no `cache`
def _functions_in(file: str) -> dict[int, Any]:
    """The file's functions by their first line, which is that of the first decorator."""
    return {
        min(each.lineno for each in (node, *node.decorator_list)): node
        for node in ast.walk(ast.parse(Path(file).read_bytes()))
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    }


def _only_marks(decorator: ast.AST) -> bool:
    called = ast.walk(getattr(decorator, "func", decorator))
    names = {getattr(part, "attr", None) or getattr(part, "id", None) for part in called}
    return bool(names & _MARKING) and "usefixtures" not in names


def _shape(node: Any) -> Any:
    """Like `ast.dump`, but without the empty fields, which each version of Python adds to."""
    if isinstance(node, list):
        return [_shape(part) for part in node]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = [(name, part) for name, part in ast.iter_fields(node) if name not in _NOT_BEHAVIOUR]
    return [
        type(node).__name__,
        *([name, _shape(part)] for name, part in fields if part not in (None, [])),
    ]


def _answer_in(item: Any, error: BaseException | None) -> str:
    """The value among the test's variables that is likeliest to be what the model said."""
    raised_in = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
    own = [frame for frame in raised_in if frame.f_code.co_filename == str(item.path)]
    frames = [*filter(None, [vars(item).pop("evalgate_frame", None)]), *own]
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    variables = [each for frame in frames for each in frame.f_locals.items()]
    variables = [
        (name, value)
        for name, value in variables
        if name not in parameters and not _NOT_AN_ANSWER.search(name)
    ]
    for usual in _ANSWER_NAMES:
        for name, value in variables:
            if usual in name.lower().split("_") and (text := _text_of(value) or _data_in(value)):
                return text
    # What the test was given or spells out is the question or the expectation. The variables
    # include those in which pytest keeps the values within a failed `assert`.
    written = json.dumps(_plain([parameters, *(_constants_of(frame) for frame in frames)]))
    texts = (_text_of(value) for name, value in variables if name not in item.fixturenames)
    return next((text for text in texts if text and json.dumps(text) not in written), "")


def _constants_of(frame: Any) -> list[Any]:
    used = [frame.f_globals.get(name) for name in frame.f_code.co_names]
    return [
        *frame.f_code.co_consts,
        *(each for each in used if isinstance(each, (str, list, dict))),
    ]


def _text_of(value: Any, depth: int = 0) -> str:
    """The text of a reply, or of the last message in a list."""
    if isinstance(value, str):
        return value
    if value is None or callable(value) or depth > len(_TEXT_PLACES):
        return ""
    if isinstance(value, (list, tuple)):
        return _text_of(value[-1], depth + 1) if value else ""
    is_mapping = isinstance(value, Mapping)
    parts = (value.get(at) if is_mapping else getattr(value, at, None) for at in _TEXT_PLACES)
    return next(filter(None, (_text_of(part, depth + 1) for part in parts)), "")


def _data_in(value: Any) -> str:
    """A structured answer as JSON. Empty for any other object."""
    return json.dumps(_plain(value), ensure_ascii=False) if _fields_of(value) else ""


def _why_skipped(report: Any) -> str:
    said = report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr
    return re.sub(r"^Skipped: ", "", str(said))


def _raised(error: BaseException) -> dict[str, Any]:
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    reason = re.sub(r"^AssertionError: ", "", summary)
    return {"reason": reason, "failed_calls": _plain(_failed_calls(error))}


def _plain(value: Any, depth: int = 0) -> Any:
    """The value as JSON that is the same in every process and checkout."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, (bool, int, float)):
        return value
    if isinstance(value, (str, os.PathLike)):
        return str(value).replace(f"{_FOLDER}/", "")
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, (list, tuple, set, frozenset)):
        parts = [_plain(part, depth + 1) for part in value]
        return parts if isinstance(value, (list, tuple)) else sorted(parts, key=str)
    if (fields := _fields_of(value)) is not None:
        return {str(_plain(key)): _plain(part, depth + 1) for key, part in fields.items()}
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _plain(value.tolist(), depth + 1)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value)).replace(f"{_FOLDER}/", "")


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    kind = type(value)
    if kind.__module__.startswith("deepeval."):
        asked = {name: getattr(value, name, None) for name in _ASKED_IN_DEEPEVAL}
        return {name: part for name, part in asked.items() if part is not None} or None
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    return dict(value) if hasattr(kind, "model_fields") else None


def _listen_to_deepeval() -> None:
    """`assert_test` returns nothing, so take its results from the functions that it calls."""
    module: Any = sys.modules.get("deepeval.evaluate.evaluate")
    if not (hasattr(module, "execute_test_cases") and hasattr(module, "a_execute_test_cases")):
        return
    execute, a_execute = module.execute_test_cases, module.a_execute_test_cases

    @functools.wraps(execute)
    def listening(*arguments: Any, **keywords: Any) -> Any:
        return _recorded(execute(*arguments, **keywords))

    @functools.wraps(a_execute)
    async def a_listening(*arguments: Any, **keywords: Any) -> Any:
        return _recorded(await a_execute(*arguments, **keywords))

    module.execute_test_cases, module.a_execute_test_cases = listening, a_listening


def _used_by(metrics: list[Any]) -> dict[str, Any]:
    """A figure that one of deepeval's metrics lacks is unknown for them all."""
    names = {"input_tokens": "input_tokens", "output_tokens": "output_tokens"}
    names["cost"] = "evaluation_cost"
    parts = {key: [getattr(each, name, None) for each in metrics] for key, name in names.items()}
    return {key: None if None in each else sum(each) for key, each in parts.items()}


def _recorded(results: Any) -> Any:
    for result in results if _running else ():
        scores = {metric.name: metric.score for metric in result.metrics_data or ()}
        seen = {"input": result.input, "expected": result.expected_output, "scores": scores}
        # A test may call `assert_test` several times, and pays for each.
        _running[0].evalgate_judges = judges = [
            *getattr(_running[0], "evalgate_judges", ()),
            *(metric for metric in result.metrics_data or () if metric.evaluation_model),
        ]
        if judges:
            _running[0].user_properties.append(("judge_usage", _used_by(judges)))
        # In front, so that the test's own `record_property` wins.
        _running[0].user_properties[:0] = [*seen.items(), ("output", result.actual_output)]
    return results
