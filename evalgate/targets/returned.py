"""Reads the answer out of what a function returned, a command printed or a service sent.

Checks grade the answer, and not its envelope. With the question, a tool's result or a retrieved
passage in the output, a wrong answer would pass on their words.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from evalgate.calls.messages import Message, joined_messages, messages_in, reply_of
from evalgate.calls.prices import Pricing
from evalgate.calls.replies import context_from, reply_from, tool_calls_from
from evalgate.calls.streams import LAST_OF_A_RESPONSE
from evalgate.calls.wire import provider_reply
from evalgate.errors import UserCodeCrash
from evalgate.http_errors import fault_of
from evalgate.records.trials import Reply, Usage
from evalgate.redaction import excerpt
from evalgate.targets.conversation import Conversation
from evalgate.templates import MissingField, as_text, from_json, lookup

# As a path, this is all of the value, exactly as it came.
_WHOLE = "$"

# Keys are known by their last word, so that `final_answer` and `sourceDocuments` are too.
_ANSWERS = {"answer", "response", "result", "reply", "generation", "output"}
# These may hold either side's words.
_TEXTS = {"text", "content", "message"}
_QUESTIONS = {"question", "query", "input", "prompt", "request"}
_EARLIER_TURNS = {"history", "memory", "examples"}
_PASSAGES = {
    *("context", "contexts", "documents", "docs", "passages"),
    *("chunks", "sources", "nodes", "snippets", "retrieved"),
}
_ABOUT_THE_ANSWER = {"output", "tool_calls", "reasoning", "model", "usage"}
_OF_THE_TEXT = ("output", "raw", "whole_json")
_NO_PART_OF_AN_ANSWER = {"error", "status", "code", "reasoning", "model", "usage"}
# Where LangChain puts a structured answer, beside the messages that led to it.
_STRUCTURED_ANSWERS = ("structured_response", "parsed")
# How many objects deep a chat or an echo of the input is looked for.
_DEEPEST = 4
# An application that reports no usage has used an unknown amount, which is not none.
_NOTHING = Reply(usage=Usage())


class _Chat(NamedTuple):
    """This turn of a chat that a reply holds."""

    reply: Reply
    # It has the message that the user just sent, so it is no record of some other turn.
    has_question: bool = False
    # False where the answer is to be found in the fields beside it.
    has_answer: bool = True


class ReplyReader:
    """Reads the reply to a conversation's newest message. Its methods may raise a CallFault."""

    def __init__(self, conversation: Conversation, pricing: Pricing, source: str) -> None:
        """`source` names the function, command or service in messages."""
        self._pricing, self._source = pricing, source
        self._expected = conversation.case.expected
        self._input = given = conversation.newest
        sent = messages_in(given.get("messages") if isinstance(given, dict) else given)
        asked_at = max((at for at, each in enumerate(sent) if each.role == "user"), default=None)
        fields = given.values() if isinstance(given, dict) else [given]
        texts = fields if asked_at is None else [sent[asked_at].text]
        self._questions = {_plain(text) for text in texts if isinstance(text, str)} - {""}
        # An input of messages may go on past the user's last one.
        self._sent_after = [] if asked_at is None else sent[asked_at + 1 :]

    def returned(self, value: Any, path: str | None = None) -> Reply:
        """Read what a function returned, or a command printed. `path` is the target's `output`."""
        if value is None:
            raise UserCodeCrash(f"{self._source} returned None. Return text, or a dict.")
        if path is None:
            return self._read(value)
        if path != _WHOLE:
            value = _unpacked(value)
        found = at_path([value], path)
        if not found:
            self._refuse_an_error(value)
            raise self._nothing_at(path, value)
        return self.named(found[0], path, self._described(value, self.chat(value)))

    def streamed(self, chunks: list[Any], path: str | None = None) -> Reply:
        """Read what a generator gave. As in a service's stream, `path` is one within a chunk."""
        if path is None:
            return self.streamed_chat(chunks) or self._read(self._merged(chunks))
        if not (found := at_path(chunks, path)):
            raise self._nothing_at(path, chunks[:5])
        return self.named_in_stream(found, path, self.streamed_chat(chunks))

    def chat(self, value: Any) -> Reply | None:
        """Return the assistant's reply, if `value` is a chat or holds one."""
        chat = self._chat_in(value)
        return chat.reply if chat else None

    def streamed_chat(self, chunks: list[Any]) -> Reply | None:
        """Return the assistant's reply, if these are the chunks of a chat."""
        match chunks[-1:]:
            # The Responses API and LangChain's `astream_events` repeat the whole reply at the end.
            case [{"type": kind, "response": dict(whole)}] if kind in LAST_OF_A_RESPONSE:
                return self._read(whole)
            case [{"event": str(event), "data": {"output": output}}] if event.endswith("_end"):
                if output is not None:
                    return self._read(output)
        chat = self._this_turn(joined_messages(chunks))
        if not chat:
            return None
        # A graph's last state may hold a structured answer, or one that no message does.
        last = self._chat_in(chunks[-1])
        if last and last.has_question and len(chat.reply.tool_calls) == len(last.reply.tool_calls):
            return self._read(chunks[-1])
        return chat.reply

    def named(self, answer: Any, path: str, around: Reply | None) -> Reply:
        """Read the `answer` found at `path`, with the calls and usage of the reply `around` it."""
        if path != _WHOLE and isinstance(answer, dict | list):
            return _with_answer(around, self._answer(answer))
        return _with_answer(around, _as_text("" if answer is None else answer))

    def named_in_stream(self, pieces: list[Any], path: str, around: Reply | None) -> Reply:
        if path != _WHOLE and (chat := self.streamed_chat(pieces)):
            return _with_answer(around, chat)
        text = "".join(as_text(piece) for piece in pieces if piece is not None)
        return self.named(text, path, around)

    def _read(self, value: Any) -> Reply:
        if isinstance(value, str):
            # Text is the answer, unless it is a chat written out as JSON.
            written = self._chat_in(unpacked := _unpacked(value))
            if not (written and written.has_answer):
                return _as_text(value)
            value = unpacked
        is_described = isinstance(value, dict) and value.keys() & {"output", "tool_calls"}
        if not is_described or _is_one_reply(value):
            return self._answer(value)
        chat = self.chat(value)
        if not (chat and chat.output):
            self._refuse_an_error(value)
        rest = {key: part for key, part in value.items() if key not in _ABOUT_THE_ANSWER}
        if value.get("output") is not None:
            answer = self._answer(value["output"], keeps_passages=True)
        elif chat or any(part and _kind(key) in _ANSWERS | _TEXTS for key, part in rest.items()):
            answer = self._answer(rest)
        else:
            answer = _NOTHING
        return _with_answer(self._described(value, chat), answer)

    def _described(self, value: Any, chat: Reply | None) -> Reply:
        """Read the documented keys beside `output`. A chat there fills in what they leave out."""
        reply = chat or _NOTHING
        if not isinstance(value, dict) or _is_one_reply(value):
            return reply
        with self._blaming_the_source():
            calls = tool_calls_from(value.get("tool_calls"))
        return with_known(
            reply,
            tool_calls=calls,
            context=context_from(value.get("context")),
            usage=value.get("usage") and self._pricing.reported(value["usage"]),
            **{key: value.get(key) and as_text(value[key]) for key in ("reasoning", "model")},
        )

    def _answer(self, value: Any, *, keeps_passages: bool = False) -> Reply:
        """Read a chat's last message, or else the JSON of all but the question and passages."""
        chat = self._chat_in(value)
        around = chat.reply if chat else _NOTHING
        if self._is_expected_whole(value, chat):
            return _with_answer(around, _as_text(value))
        if not isinstance(value, dict) or _is_one_reply(value):
            return chat.reply if chat else _as_text(self._without_echoes(value), value)
        has_text = chat or any(_kind(key) in _ANSWERS | _TEXTS for key in value)
        retrieved = [k for k in value if has_text and not keeps_passages and _kind(k) in _PASSAGES]
        context = tuple(passage for key in retrieved for passage in context_from(value[key]))
        around = with_known(around, context=context)
        for key in _STRUCTURED_ANSWERS if chat else ():
            if value.get(key) is not None:
                return _with_answer(around, _as_text(value[key]))
        if chat and chat.has_answer:
            return around
        rest = {
            key: part
            for key, part in value.items()
            if key not in retrieved and not (chat and self._chat_in(part))
        }
        if not keeps_passages:
            self._refuse_an_error(rest)
        # Where every field repeats the input, repeating it is the answer.
        answer = self._without_echoes(rest) or ({} if chat else rest)
        return _with_answer(around, _as_text(answer, value) if answer or not chat else _NOTHING)

    def _is_expected_whole(self, value: Any, chat: _Chat | None) -> bool:
        """A case that expects an object may mean any of its keys, unless a message has the JSON."""
        expected = self._expected
        if chat and messages_in(expected):
            return True
        if not (isinstance(expected, dict) and isinstance(value, dict)):
            return False
        if not chat:
            return True
        has_its_keys = expected and all(value.get(key) is not None for key in expected)
        return bool(has_its_keys) and not (_is_one_reply(value) and "{" in chat.reply.output)

    def _chat_in(self, value: Any, depth: int = 0) -> _Chat | None:
        if not isinstance(value, dict | list) or depth > _DEEPEST:
            return None
        if reply := provider_reply(value, self._pricing):
            return _Chat(reply)
        if messages := messages_in(value):
            is_streamed = any(message.is_chunk for message in messages)
            return self._this_turn(joined_messages([value]) if is_streamed else messages)
        if not isinstance(value, dict):
            return None
        chats = {k: chat for k, part in value.items() if (chat := self._chat_in(part, depth + 1))}
        if not chats:
            return None
        # Of several, such as a history beside the new message, the likeliest to be the answer.
        key = max(
            reversed(chats),
            key=lambda key: (
                chats[key].has_answer,
                chats[key].has_question,
                _kind(key) in _ANSWERS,
                _kind(key) not in _EARLIER_TURNS,
            ),
        )
        chat = chats[key]
        if _kind(key) in _EARLIER_TURNS and not chat.has_question:
            return _Chat(_NOTHING, has_answer=False)
        is_beside = any(_kind(k) in _ANSWERS and value[k] and k not in chats for k in value)
        is_sure = chat.reply.output and (chat.has_question or _kind(key) in _ANSWERS)
        if chat.reply.usage == _NOTHING.usage and (usage := value.get("usage")):
            chat = chat._replace(reply=with_known(chat.reply, usage=self._pricing.reported(usage)))
        return chat._replace(has_answer=False) if is_beside and not is_sure else chat

    def _this_turn(self, messages: list[Message]) -> _Chat | None:
        """Read what follows the question. With no question and no assistant, it is no chat."""
        users = {at: _plain(each.text) for at, each in enumerate(messages) if each.role == "user"}
        # An agent may go on to write messages in the user's name, such as a critic's.
        ours = [at for at, text in users.items() if text in self._questions]
        ours = ours or [at for at, text in users.items() if self._quotes_the_input(text)]
        turn = messages[max(ours or users, default=-1) + 1 :]
        sent = [(each.role, each.text) for each in self._sent_after]
        if ours and [(each.role, each.text) for each in turn[: len(sent)]] == sent:
            turn = turn[len(sent) :]
        if not ours and all(each.role in ("user", "other") for each in messages):
            return None
        with self._blaming_the_source():
            reply = reply_of(turn, self._pricing)
        return _Chat(reply, bool(ours), any(each.role == "assistant" for each in turn))

    def _merged(self, chunks: list[Any]) -> Any:
        """Return the one value that a stream with no messages adds up to."""
        if all(isinstance(chunk, str) for chunk in chunks):
            return "".join(chunks)
        parts = [{"output": chunk} if isinstance(chunk, str) else chunk for chunk in chunks]
        if not all(isinstance(part, dict) for part in parts):
            return chunks
        # Where each chunk repeats the question, each is all of a graph's state so far.
        if all(self._without_echoes(part) != part for part in parts):
            return parts[-1]
        if not any(_kind(key) in _ANSWERS for part in parts for key in part):
            return chunks
        merged: dict[str, Any] = {}
        for key, piece in (item for part in parts for item in part.items() if item[1] is not None):
            adds = _kind(key) in _ANSWERS | _PASSAGES and isinstance(piece, str | list)
            so_far: Any = merged.get(key)
            merged[key] = so_far + piece if adds and type(so_far) is type(piece) else piece
        return merged

    def _without_echoes(self, value: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [self._without_echoes(item, depth + 1) or item for item in value]
        return {
            key: self._without_echoes(part, depth + 1)
            for key, part in value.items()
            if not self._is_echo(key, part)
        }

    def _is_echo(self, key: str, part: Any) -> bool:
        given = self._input
        if _kind(key) in _ANSWERS:
            return False
        if part == given or (isinstance(given, dict) and key in given and part == given[key]):
            return True
        if not isinstance(part, str):
            return False
        if _kind(key) in _QUESTIONS:
            return self._quotes_the_input(_plain(part))
        # One of an object's several fields may well be the answer, as in a choice between them.
        return not isinstance(given, dict) and self._questions == {_plain(part)}

    def _quotes_the_input(self, text: str) -> bool:
        return any(question in text for question in self._questions)

    @contextmanager
    def _blaming_the_source(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise UserCodeCrash(f"In what {self._source} returned, {error}.") from None

    def _refuse_an_error(self, value: Any) -> None:
        """An `error` with no answer beside it is the service's fault, and is not graded."""
        if not (isinstance(value, dict) and value.get("error")):
            return
        others = self._without_echoes(value).keys() - _NO_PART_OF_AN_ANSWER
        keys = {"output"} if "output" in value else {k for k in others if _kind(k) not in _PASSAGES}
        if all(value.get(key) in (None, "", [], {}) for key in (*keys, "tool_calls")):
            raise fault_of(200, {}, value, self._source)

    def _nothing_at(self, path: str, value: Any) -> UserCodeCrash:
        return UserCodeCrash(
            f"What {self._source} returned has nothing at `{path}`. Set the target's `output` to "
            f"the answer's path in {excerpt(as_text(value), 200)}"
        )


def with_known(reply: Reply, **parts: Any) -> Reply:
    """Return the reply with those of these parts that are not empty."""
    known = {name: part for name, part in parts.items() if part}
    return reply.model_copy(update=known) if known else reply


def at_path(values: list[Any], path: str | None) -> list[Any]:
    """Return what is at `path`, in each of the values that has it."""
    if path is None:
        return []
    found = []
    for value in values:
        with suppress(MissingField):
            found.append(lookup(value, path.removeprefix(_WHOLE)))
    return found


def _as_text(answer: Any, whole: Any = None) -> Reply:
    """Return a reply of this text or JSON, which may be what is left of `whole`."""
    whole_json = None if whole in (None, answer) else as_text(whole)
    return reply_from(as_text(answer), whole_json=whole_json, usage=_NOTHING.usage)


def _with_answer(around: Reply | None, answer: Reply) -> Reply:
    """Return `answer`, with the calls, usage and the like of the reply `around` it."""
    if around is None or around is _NOTHING:
        return answer
    parts = {name: part for name, part in vars(around).items() if name not in _OF_THE_TEXT}
    thoughts = dict.fromkeys(filter(None, [around.reasoning, answer.reasoning]))
    parts["reasoning"] = "\n".join(thoughts)
    parts["usage"] = answer.usage if around.usage == _NOTHING.usage else around.usage
    return with_known(answer, **parts)


def _is_one_reply(value: dict[str, Any]) -> bool:
    """Whether it is a message or a provider's reply, whose keys are not the application's own."""
    return bool(messages_in(value) or provider_reply(value, Pricing(None)))


def _unpacked(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return from_json(value, otherwise=value)
    return value


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


@lru_cache(maxsize=1024)
def _kind(key: str) -> str:
    """Return a key's last word."""
    return re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", key)[-1].lower()
