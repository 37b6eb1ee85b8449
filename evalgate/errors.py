"""Situations that evalgate expects. Anything else that is raised is a bug."""


class EvalgateError(Exception):
    """A problem told to the user in one message: where, why, and what to do next."""


class UsageError(EvalgateError):
    """Bad usage, configuration or data."""


class MissingKeyError(UsageError):
    """The variable that should hold a key is unset or empty."""


class NewerFormatError(UsageError):
    """A later release wrote this file."""


class InconclusiveError(EvalgateError):
    """The surroundings failed, such as a full disk or a remote that cannot be reached."""


class UnusableShardsError(InconclusiveError):
    """The shards given to `check --from` do not add up to one whole run of this commit."""


class CallFault(Exception):
    """One call gave no reply. The subclass says what that means for the trial and the run."""


class TransientFault(CallFault):
    """Worth another attempt: a reset, a 5xx, a rate limit."""

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        rate_limited: bool = False,
        unreachable: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.rate_limited = rate_limited
        self.unreachable = unreachable


class TrialFault(CallFault):
    """This trial cannot be measured, though others may be."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class FatalFault(CallFault):
    """No further call can succeed, as with a bad key or a spent quota, so the run stops."""


class RefusedSettings(FatalFault):
    """The provider cannot serve the target as it is configured. For this change, that is exit 2."""


class UserCodeCrash(CallFault):
    """The user's own code raised, exited or hung. That fails the trial."""
