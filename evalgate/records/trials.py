"""One call to the system under test, and what the checks made of it."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from pydantic import Field

from evalgate.records.metrics import LARGEST
from evalgate.records.record import Record

MAX_REPLY_BYTES = 16 * 2**20

Side = Literal["candidate", "control"]
# Of a case that this change edited: today's, or as the base commit has it.
Version = Literal["current", "base"]
# Why a trial was run. Only "screen" trials are the run's N trials a case.
Step = Literal[
    "screen",
    "record",
    "retry",
    "control",
    "together",
    "canary",
    "stored",
    "drift",
    "weaker",
    "metrics",
    # A reply of the first N, graded by the base's checks.
    "regrade",
    # With `reuse`: a real trial beside stored answers, and one in place of them.
    "spot",
    "again",
]

_N = TypeVar("_N", int, float)


class Usage(Record):
    """None is unknown, which is not zero. Cost is in dollars."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    """One unknown part makes its total unknown. With no parts at all, nothing was used."""
    known = [part for part in parts if part is not None]
    if len(known) < 2:
        return known[0] if known else None
    return Usage(
        input_tokens=_sum([part.input_tokens for part in known]),
        output_tokens=_sum([part.output_tokens for part in known]),
        cost=_sum([part.cost for part in known]),
    )


def _sum(values: list[_N | None]) -> _N | None:
    known = [value for value in values if value is not None]
    return sum(known) if len(known) == len(values) else None


class ToolCall(Record):
    name: str
    # An object, or the model's own text where that was not valid JSON.
    arguments: Any = None
    # What evalgate answered it with, in a model's tool loop.
    result: str | None = None


class ChangedFile(Record):
    """A file in a trial's workspace. Text is cut short, and other content is only described."""

    path: str
    # What it held at the start, and at the end. None is no such file.
    given: str | None = None
    left: str | None = None


class TurnReply(Record):
    """One turn of a conversation, as it went. All but `user` mean what they do in a Reply."""

    user: str
    output: str = ""
    whole_json: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    context: tuple[str, ...] = ()
    refused: bool = False
    truncated: bool = False
    usage: Usage | None = None
    latency: float | None = None


class Reply(Record):
    # The answer alone: checks never see reasoning.
    output: str = ""
    reasoning: str | None = None
    # The text as it came, where reasoning had to be cut out of it.
    raw: str | None = None
    # All of an object that the application returned, where `output` leaves fields of it out.
    whole_json: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    # A conversation's turns, the last included. `output` is then the last turn's, and `tool_calls`,
    # `context`, `usage` and `latency` are those of them all.
    turns: tuple[TurnReply, ...] = ()
    # Passages that the system retrieved.
    context: tuple[str, ...] = ()
    # The provider itself marked this as a refusal.
    refused: bool = False
    # The token limit cut it off.
    truncated: bool = False
    model: str | None = None
    usage: Usage | None = None
    # Seconds that the successful attempt took.
    latency: float | None = None
    # Calls to the target that it took: one for each turn, and for each step of a tool loop.
    calls: int = 1
    # The skills that a coding agent used. None where only `tool_calls` can tell.
    skills: tuple[str, ...] | None = None
    files: tuple[ChangedFile, ...] = ()
    # The trial's folder, which lasts only until its checks have run.
    workspace: str | None = Field(None, exclude=True)

    def at_turn(self, turn: int | None) -> "Reply":
        """Return one turn's own reply, with the turns up to it. None stands for the whole."""
        if turn is None:
            return self
        own = {name: value for name, value in self.turns[turn - 1] if name != "user"}
        return Reply(**own, turns=self.turns[:turn], model=self.model, workspace=self.workspace)

    @property
    def spend(self) -> dict[str, float | None]:
        usage = self.usage or Usage()
        tokens = _sum([usage.input_tokens, usage.output_tokens])
        return {"cost": usage.cost, "tokens": tokens, "latency": self.latency}


class CheckResult(Record):
    # The check's type, with `not_` in front if it is negated.
    check: str
    # The metric that its score belongs to.
    name: str | None = None
    # "skipped" is a paid check that was not run because another had failed.
    status: Literal["pass", "fail", "unknown", "skipped"]
    reason: str = ""
    score: float | None = None
    # For a judge check: the fingerprint of the judge's model and rubric.
    judge: str | None = None
    # For a check of one turn of a conversation: which, counted from 1.
    turn: int | None = None


class Trial(Record):
    case: str
    status: Literal["pass", "fail", "error"]
    side: Side = "candidate"
    step: Step = "screen"
    version: Version = "current"
    reply: Reply | None = None
    checks: tuple[CheckResult, ...] = ()
    # With "fail", how the user's own code crashed; with "error", why nothing was measured.
    error: str | None = None
    # With "error": this side's runner ran, and has no such case.
    absent: bool = False
    # What judges and embeddings used.
    judge_usage: Usage | None = None
    # Each under its name, as a runner reported them.
    scores: dict[str, float] = {}
    # A stored answer stood in for one of its calls.
    reused: bool = False

    @property
    def failed_check(self) -> CheckResult | None:
        """The first of its checks that failed."""
        return next((check for check in self.checks if check.status == "fail"), None)

    @property
    def metrics(self) -> dict[str, float]:
        """Its scores and spend. Checks that share a name, as turns' may, give their mean."""
        if self.status == "error" or self.reply is None:
            return {}
        found: dict[str, float | None] = {**self.scores}
        for name in {check.name for check in self.checks if check.name}:
            scores = [check.score for check in self.checks if check.name == name]
            total = _sum(scores)
            found[name] = None if total is None else total / len(scores)
        found |= self.reply.spend
        return {name: v for name, v in found.items() if v is not None and abs(v) <= LARGEST}
