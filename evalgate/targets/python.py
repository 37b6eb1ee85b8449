"""A Python function, given the case's input or the messages so far."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from evalgate.calls.prices import Pricing
from evalgate.config.targets import FunctionName, TargetSettings
from evalgate.deadlines import trial_clock
from evalgate.environments.environment import Environment
from evalgate.environments.model_calls import Router
from evalgate.environments.workers import Lease, Message, value_of
from evalgate.files import module_paths
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.targets.conversation import Conversation
from evalgate.targets.returned import ReplyReader, with_known
from evalgate.targets.target import Target


class PythonSettings(TargetSettings):
    type: Literal["python"]
    function: FunctionName
    output: str | None = None
    python: str | None = None
    processes: int | None = Field(None, ge=1, le=1024)

    def files(self) -> list[str]:
        return module_paths(self.function.partition(":")[0])

    def interpreter(self) -> str | None:
        return self.python


class PythonTarget(Target):
    settings_class = PythonSettings

    def __init__(
        self, settings: PythonSettings, environment: Environment, cases: Sequence[Case]
    ) -> None:
        self._name, self._output = settings.function, settings.output
        self._pricing = Pricing(settings.price)
        self._workers = environment.workers(settings.python, settings.processes or 0)

    def load(self, router: Router) -> None:
        self.keeps_state = "session" in self._workers.load(self._name, router)[1:]

    def reply(self, conversation: Conversation, seconds: float) -> Reply:
        request: Message = {"function": self._name, "args": [conversation.input]}
        if self.keeps_state:
            request["offered"] = {"session": conversation.session}
        started = trial_clock()
        answer = self._workers.ask(request, seconds, conversation.router, _hold(conversation))
        latency = trial_clock() - started
        reader = ReplyReader(conversation, self._pricing, f"`{self._name}`")
        read = reader.streamed if answer.get("streamed") else reader.returned
        return with_known(read(value_of(answer), self._output), latency=latency)

    def end(self, conversation: Conversation) -> None:
        if hold := _hold(conversation):
            self._workers.release(hold)

    def close(self) -> None:
        self._workers.close()


def _hold(conversation: Conversation) -> Lease | None:
    case = conversation.case
    return Lease(case.id, conversation.session) if case.turns else None
