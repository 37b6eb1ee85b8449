"""The path for a suite's calls, as the command's flags and the kind of job set it up."""

import os

from evalgate.config.suites import Suite
from evalgate.progress import Progress
from evalgate.project.options import CheckOptions, RunOptions
from evalgate.project.workspace import Workspace
from evalgate.store.answers import AnswerStore, Replays
from evalgate.traffic.calls import SuiteCalls


def calls_for(
    workspace: Workspace, settings: Suite, options: RunOptions, progress: Progress
) -> SuiteCalls:
    replays = None
    if settings.reuse:
        replays = Replays(
            AnswerStore(workspace.repository.storage),
            settings.reuse_seconds,
            fresh=options.fresh or _is_scheduled(),
            only_full_sets=isinstance(options, CheckOptions) and options.quick,
        )
    return SuiteCalls(settings, options.budget, progress, options.concurrency, replays)


def _is_scheduled() -> bool:
    """A scheduled job is there to notice drift, which stored answers would hide."""
    return "schedule" in map(os.environ.get, ("GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE"))
