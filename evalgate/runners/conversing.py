"""One trial's calls to its target: every turn, and every step of a tool loop."""

from collections.abc import Iterator
from contextlib import contextmanager

from evalgate.errors import CallFault, TransientFault, TrialFault, UserCodeCrash
from evalgate.prose import counted
from evalgate.records.cases import Case
from evalgate.records.trials import Reply
from evalgate.system.deadlines import trial_clock
from evalgate.targets.caller import Caller
from evalgate.targets.conversation import Conversation
from evalgate.targets.target import Target


@contextmanager
def converse(
    target: Target, case: Case, call: Caller, retries: int
) -> Iterator[tuple[Reply | None, CallFault | None]]:
    """Give all that was said, and the fault that cut it short. The last turn is the faulty one.

    The conversation ends with the block, and so does its workspace, which checks may need.
    """
    attempts = _Attempts(target, Conversation(case, call.router), retries)
    try:
        yield _to_its_end(target, attempts, call)
    finally:
        target.end(attempts.conversation)


def _to_its_end(
    target: Target, attempts: "_Attempts", call: Caller
) -> tuple[Reply | None, CallFault | None]:
    try:
        while not attempts.conversation.is_over:
            step = call("target", attempts.make)
            attempts.conversation.steps.append(step)
            if not target.answer_tools(attempts.conversation):
                attempts.conversation.end_turn()
    except CallFault as fault:
        if not (attempts.conversation.case.turns or attempts.conversation.steps):
            return None, fault
        attempts.conversation.end_turn()
        return attempts.conversation.whole(), fault
    return attempts.conversation.whole(), None


class _Attempts:
    """A target that keeps state may have acted on a turn that it failed to answer. Sent that turn
    again, it would act twice, so its next attempt is the first turn of a new session.
    """

    def __init__(self, target: Target, conversation: Conversation, retries: int) -> None:
        self.conversation = conversation
        self._target = target
        self._retries = retries
        self._restarts = 0
        self._retried = self._must_restart = False

    def make(self, seconds: float) -> Reply:
        if self._must_restart:
            self._restart()
        started = trial_clock()
        try:
            reply = self._target.reply(self.conversation, seconds)
        except TransientFault as fault:
            self._retried, self._must_restart = True, self._target.keeps_state
            if self._must_restart and self.conversation.replies and self._restarts >= self._retries:
                tried = counted(self._restarts + 1, "session")
                raise TrialFault(f"{fault} It failed in {tried}.") from None
            raise
        except UserCodeCrash as crash:
            if trial_clock() - started < seconds or not self.conversation.replies:
                raise
            if self._retried:
                raise TrialFault(f"Retries used up the trial's `timeout`. {crash}") from None
            raise UserCodeCrash(
                f"{crash} That was what the earlier turns left of the trial's `timeout`."
            ) from None
        latency = reply.latency or trial_clock() - started
        return reply.model_copy(update={"latency": round(latency, 6)})

    def _restart(self) -> None:
        self._restarts += bool(self.conversation.replies)
        self._target.end(ended := self.conversation)
        self.conversation, self._must_restart = Conversation(ended.case, ended.router), False
