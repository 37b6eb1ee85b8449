"""A model behind a provider's API: a case is turned into its messages."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from evalgate.calls.credentials import base_url
from evalgate.calls.replies import FILTERED
from evalgate.config.suites import Suite
from evalgate.config.targets import ModelSettings
from evalgate.environments.environment import Environment
from evalgate.errors import UsageError, UserCodeCrash
from evalgate.http_errors import ContentFiltered
from evalgate.prose import counted, listed
from evalgate.records.cases import Case
from evalgate.records.trials import Reply, ToolCall
from evalgate.targets.chat import open_model
from evalgate.targets.conversation import Conversation
from evalgate.targets.images import with_images
from evalgate.targets.prompt import Prompt
from evalgate.targets.target import Target
from evalgate.targets.tools import results_for, with_tools
from evalgate.templates import as_text

# No API takes a next turn until every tool call has been answered.
_NO_RESULT = "No result is available."
# Providers and gateways that serve models to the public. No change can be deployed behind them.
_PUBLIC_HOSTS = r"""(?x)
    (\w+\.)?api\.openai\.com | api\.anthropic\.com | openrouter\.ai | ai-gateway\.vercel\.sh
    | generativelanguage\.googleapis\.com | ([\w-]+-)?aiplatform\.googleapis\.com
    | [\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com | models\.github\.ai
    | bedrock-runtime\.[\w-]+\.amazonaws\.com | router\.huggingface\.co
    | integrate\.api\.nvidia\.com
    | api\.(mistral|x|fireworks|cerebras|perplexity|together|cohere|moonshot|sambanova)\.ai
    | api\.(groq|deepseek|deepinfra|cohere)\.com | api\.together\.xyz
"""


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
        self._settings = with_tools(settings, environment.folder)
        self._model = open_model(self._settings, environment.own_variables)
        self.independent = is_public_service(base_url(settings, environment.own_variables))

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        case, turn, asked = conversation.case, len(conversation.replies), []
        if (steps := len(conversation.steps)) >= self._settings.max_steps:
            names = listed(dict.fromkeys(call.name for call in conversation.steps[-1].tool_calls))
            raise UserCodeCrash(
                f"The model was still calling {names} after {counted(steps, 'step')}, which is "
                "the target's `max_steps`."
            )
        # The later steps of a turn send only the tools' results, which are in the history.
        if not steps:
            asked = with_images(self._prompt.messages(case, turn), case.images, is_first=not turn)
        messages = [*conversation.history, *asked]
        try:
            reply, body = self._model.send(messages, seconds, conversation.router)
        except ContentFiltered:
            # Sent again, the message that was stopped would stop every later turn.
            conversation.history += asked[:-1]
            return FILTERED
        # No tool could run a call that is cut off.
        if reply.tool_calls and not reply.truncated:
            known = results_for(case, self._settings)
            calls = tuple(_answered(call, known) for call in reply.tool_calls)
            reply = reply.model_copy(update={"tool_calls": calls})
        if case.turns or reply.tool_calls:
            results = [_NO_RESULT if c.result is None else c.result for c in reply.tool_calls]
            conversation.history = [*messages, *self._model.follow_up(body, results)]
        return reply

    def close(self) -> None:
        self._model.close()


def prompts_of(suite: Suite, environment: Environment, cases: Sequence[Case]) -> list[str]:
    """Return the text that a model target would first be sent for each case. It needs no key."""
    if not isinstance(suite.target, ModelSettings):
        return []
    prompt = Prompt(suite.target, environment.folder, cases)
    tools = with_tools(suite.target, environment.folder).params.get("tools", [])
    return [as_text([*tools, *prompt.messages(case)]) for case in cases]


def is_public_service(url: str) -> bool:
    address = urlsplit(url)
    return address.scheme == "https" and bool(re.fullmatch(_PUBLIC_HOSTS, address.hostname or ""))


def _answered(call: ToolCall, results: dict[str, Any]) -> ToolCall:
    """Give a call its tool's result, unless its arguments are not valid JSON."""
    if call.name not in results or isinstance(call.arguments, str):
        return call
    if not isinstance(result := results[call.name], str):
        # TOML has dates, which JSON lacks.
        result = json.dumps(result, ensure_ascii=False, default=str)
    return call.model_copy(update={"result": result})
