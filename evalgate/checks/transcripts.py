"""A conversation as checks see it."""

from typing import Any

from evalgate.records.cases import Case, is_chat
from evalgate.records.trials import Reply, ToolCall
from evalgate.templates import as_text


def at_turn(reply: Reply, turn: int | None) -> Reply:
    """One turn's own reply, with the turns up to it. None is the whole."""
    if turn is None:
        return reply
    own = {name: value for name, value in reply.turns[turn - 1] if name != "user"}
    return Reply(**own, turns=reply.turns[:turn], model=reply.model, workspace=reply.workspace)


def transcript(case: Case, reply: Reply) -> list[dict[str, Any]]:
    """Chat messages that end with the reply. In a conversation, each has its turn's tool calls."""
    if not reply.turns:
        alone = [{"role": "user", "content": as_text(case.input)}]
        asked = case.input if is_chat(case.input) else alone
        return [*asked, {"role": "assistant", "content": reply.output}]
    messages: list[dict[str, Any]] = []
    for turn in reply.turns:
        calls = {"tool_calls": described_calls(turn.tool_calls)} if turn.tool_calls else {}
        messages.append({"role": "user", "content": turn.user})
        messages.append({"role": "assistant", **calls, "content": turn.output})
    return messages


def described_calls(calls: tuple[ToolCall, ...]) -> list[dict[str, Any]]:
    return [call.model_dump(exclude={"result"} if call.result is None else None) for call in calls]
