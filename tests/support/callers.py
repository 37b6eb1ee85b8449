"""A `Caller` for tests of a target alone."""

from evalgate.environments.model_calls import DIRECT


def call_once(service, attempt):
    """Makes one attempt, with no pace, budget or retry."""
    return attempt(120)


call_once.router = DIRECT
