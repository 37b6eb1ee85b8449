"""One trial's conversation so far. A case with no `turns` is a conversation of one turn."""

import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from evalgate.environments.model_calls import DIRECT, Router
from evalgate.records.cases import Case, is_chat
from evalgate.records.trials import Reply, TurnReply, total_usage
from evalgate.targets.images import labelled, url_of, with_images
from evalgate.templates import as_text


class Conversation:
    def __init__(self, case: Case, router: Router = DIRECT) -> None:
        self.case = case
        # The way that its model calls take.
        self.router = router
        # The replies to the turns that are over.
        self.replies: list[Reply] = []
        # Those within this turn: a model makes one for each step of its tool loop.
        self.steps: list[Reply] = []
        # All that a model has been sent and has said, in its own API's format.
        self.history: list[dict[str, Any]] = []
        # What a service has given this trial to know it by. Each cookie follows its address.
        self.given_session: Any = ""
        self.cookies: list[tuple[str, str]] = []

    @cached_property
    def session(self) -> str:
        return str(uuid.uuid4())

    @property
    def is_over(self) -> bool:
        return len(self.replies) == (len(self.case.turns) or 1)

    @property
    def newest(self) -> Any:
        """What the user says now."""
        return self.case.turns[len(self.replies)].user if self.case.turns else self.case.input

    @property
    def messages(self) -> list[dict[str, Any]]:
        if is_chat(self.newest):
            return list(self.newest)
        earlier = []
        for turn, reply in zip(self.case.turns, self.replies, strict=False):
            earlier.append({"role": "user", "content": turn.user})
            earlier.append({"role": "assistant", "content": reply.output})
        return [*earlier, {"role": "user", "content": as_text(self.newest)}]

    @property
    def input(self) -> Any:
        """What a function or a program is given."""
        return self.messages if self.case.turns else self.case.input

    def variables(self) -> dict[str, Any]:
        """Return what a request's template sees. Outside `turns`, a case's own fields win."""
        so_far = {"input": self.newest, "messages": self.messages, "session": self.session}
        own = self.case.variables()
        if images := self.case.images:
            # A service cannot read this machine's files.
            so_far["messages"] = with_images(labelled(self.messages, images), images)
            so_far["image_urls"] = [url_of(image) for image in images]
            own = own | {"messages": so_far["messages"]} if is_chat(self.case.input) else own
        return own | so_far if self.case.turns else so_far | own

    def add(self, step: Reply) -> None:
        """Note what the target said. The turn goes on only if its tool calls all got results."""
        self.steps.append(step)
        if not step.tool_calls or any(call.result is None for call in step.tool_calls):
            self.end_turn()

    def end_turn(self) -> None:
        self.replies.append(_joined(self.steps or [Reply()]))
        self.steps = []

    def whole(self) -> Reply:
        """Return the turns that are over, as one reply."""
        if not self.case.turns:
            return self.replies[0]
        kept = set(TurnReply.model_fields) - {"user"}
        turns = tuple(
            TurnReply(user=turn.user, **{name: getattr(reply, name) for name in kept})
            for turn, reply in zip(self.case.turns, self.replies, strict=False)
        )
        return _joined(self.replies).model_copy(update={"turns": turns})


def _joined(replies: Sequence[Reply]) -> Reply:
    """Return the last reply's answer, with what they all called, retrieved and took."""
    if len(replies) == 1:
        return replies[0]
    skills = [reply.skills for reply in replies if reply.skills is not None]
    return replies[-1].model_copy(
        update={
            "skills": tuple(name for used in skills for name in used) if skills else None,
            "calls": sum(reply.calls for reply in replies),
            "tool_calls": tuple(call for reply in replies for call in reply.tool_calls),
            "context": tuple(dict.fromkeys(text for reply in replies for text in reply.context)),
            "usage": total_usage(reply.usage for reply in replies),
            "latency": round(sum(reply.latency or 0 for reply in replies), 6),
        }
    )
