"""A model behind a provider's API: a case is turned into its messages."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from evalgate import templates
from evalgate.calls.credentials import Variables, base_url
from evalgate.calls.replies import FILTERED
from evalgate.config.targets import ModelSettings
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError, UserCodeCrash
from evalgate.http_errors import ContentFiltered
from evalgate.prose import counted, listed
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.targets.conversation import Conversation
from evalgate.targets.images import with_images
from evalgate.targets.prompt import Prompt
from evalgate.targets.target import Target
from evalgate.targets.tools import results_for, with_tools

if TYPE_CHECKING:
    from evalgate.targets.chat import ChatModel

# No API takes a next turn until every tool call has been answered.
_NO_RESULT = "No result is available."
# Providers and gateways that serve models to the public. No change can be deployed behind them.
_PUBLIC_HOSTS = re.compile(
    r"""
    (\w+\.)?api\.openai\.com | api\.anthropic\.com | openrouter\.ai | ai-gateway\.vercel\.sh
    | generativelanguage\.googleapis\.com | ([\w-]+-)?aiplatform\.googleapis\.com
    | [\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com | models\.github\.ai
    | bedrock-runtime\.[\w-]+\.amazonaws\.com | router\.huggingface\.co
    | integrate\.api\.nvidia\.com
    | api\.(mistral|x|fireworks|cerebras|perplexity|together|cohere|moonshot|sambanova)\.ai
    | api\.(groq|deepseek|deepinfra|cohere)\.com | api\.together\.xyz
    """,
    re.VERBOSE,
)


class ModelTarget(Target):
    settings_class = ModelSettings

    def __init__(
        self, settings: ModelSettings, environment: Environment, cases: Sequence[Case]
    ) -> None:
        if settings.params.get("n", 1) != 1:
            raise UsageError(
                "The target's `params` ask for several choices, and a trial grades one. "
                "Remove `n`, and raise the suite's `trials` instead."
            )
        self._prompt = Prompt(settings, environment.folder, cases)
        self._require_turns_sent(cases)
        self._settings = with_tools(settings, environment.folder)
        self._model = open_model(self._settings, environment.own_variables)
        self.independent = is_public_service(base_url(settings, environment.own_variables))

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        model, case = self._model, conversation.case
        asked = [] if conversation.steps else self._asked(conversation)
        messages = [*conversation.history, *asked]
        try:
            payload = model.wire.request(self._settings, messages)
            reply, body = model.send(payload, seconds, conversation.router)
        except ContentFiltered:
            # Sent again, the message that was stopped would stop every later turn.
            conversation.history += asked[:-1]
            return FILTERED
        known = self._results(reply, case)
        if case.turns or known:
            texts = [known.get(place, _NO_RESULT) for place in range(len(reply.tool_calls))]
            said = model.wire.said(body, with_tools="tools" in self._settings.params)
            conversation.history = [*messages, *said, *model.wire.results(said, texts)]
        return reply

    def answer_tools(self, conversation: Conversation) -> bool:
        step = conversation.steps[-1]
        if results := self._results(step, conversation.case):
            conversation.give_results(results)
        if not results or len(results) < len(step.tool_calls):
            return False
        if len(conversation.steps) >= self._settings.max_steps:
            names = listed(dict.fromkeys(call.name for call in step.tool_calls))
            raise UserCodeCrash(
                f"The model was still calling {names} after "
                f"{counted(len(conversation.steps), 'step')}, which is the target's `max_steps`."
            )
        return True

    def close(self) -> None:
        self._model.close()

    @staticmethod
    def prompts(
        settings: ModelSettings, environment: Environment, cases: Sequence[Case]
    ) -> list[str]:
        prompt = Prompt(settings, environment.folder, cases)
        tools = with_tools(settings, environment.folder).params.get("tools", [])
        opening = (_saying(case, case.turns[0].user) if case.turns else case for case in cases)
        return [templates.as_text([*tools, *prompt.messages(case)]) for case in opening]

    def _asked(self, conversation: Conversation) -> list[dict[str, Any]]:
        """A turn's new messages. The system prompt, examples and images come with the first."""
        case = conversation.case
        if conversation.replies:
            messages = self._later_turn(case, conversation.newest)
        else:
            first = _saying(case, conversation.newest) if case.turns else case
            messages = self._prompt.messages(first)
        return with_images(messages, case.images, all_of_them=not conversation.replies)

    def _later_turn(self, case: Case, text: str) -> list[dict[str, Any]]:
        return self._prompt.turn(_saying(case, text))

    def _require_turns_sent(self, cases: Sequence[Case]) -> None:
        case = next((case for case in cases if case.turns), None)
        if case and self._later_turn(case, "one turn") == self._later_turn(case, "another"):
            raise UsageError(
                f"{case.where} has `turns`, and the target's prompt would leave them out. "
                "Put {{input}} in its last message from the user."
            )

    def _results(self, step: Reply, case: Case) -> dict[int, str]:
        """By the place of each call that has one. No tool could run a call that is cut off."""
        if not step.tool_calls or step.truncated:
            return {}
        results = results_for(case, self._settings)
        return {
            place: _result_text(results[call.name])
            for place, call in enumerate(step.tool_calls)
            if call.name in results and not isinstance(call.arguments, str)
        }


def is_public_service(url: str) -> bool:
    address = urlsplit(url)
    return address.scheme == "https" and bool(_PUBLIC_HOSTS.fullmatch(address.hostname or ""))


def _saying(case: Case, text: str) -> Case:
    return case.model_copy(update={"input": text})


def _result_text(result: Any) -> str:
    # TOML has dates, which JSON lacks.
    return (
        result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    )


def open_model(settings: ModelSettings, variables: Variables) -> "ChatModel":
    # Reading a configuration imports every target's file, and must not wait for httpx.
    from evalgate.targets.chat import ChatModel

    return ChatModel(settings, variables)
