"""Whether an application's calls come through the proxy, and whether they could be reused."""

from collections.abc import Iterator

from evalgate.project.loaded_suite import LoadedSuite
from evalgate.records.checkup import Finding

_VARYING = "Keep timestamps and random ids out of prompts, or fix them while evalgate runs."


def traffic(suite: LoadedSuite, repeats: bool | None) -> Iterator[Finding]:
    """`repeats` is whether a second trial made the requests of the first, if that was tried."""
    if not suite.calls:
        return
    settings, topic = suite.settings, "proxy" if suite.settings.proxy else "reuse"
    for note in suite.calls.coverage.notes():
        yield Finding(topic=topic, status="warning", text=note)
    if suite.calls.coverage.relayed:
        yield Finding(topic="proxy", status="ok", text="The model calls come through it.")
    if not settings.reuse:
        return
    runs = suite.workspace.runs.runs(suite=suite.name, synced=False)
    last = next((run.header.reuse for run in runs if run.header.reuse), None)
    if repeats is False:
        text = "A second trial made other requests than the first, so nearly all will miss."
        yield Finding(topic="reuse", status="warning", text=text, advice=_VARYING)
    elif last and last.requests_vary:
        text = "Nearly all of the last run's requests missed, though nothing had changed."
        yield Finding(topic="reuse", status="warning", text=text, advice=_VARYING)
    elif repeats:
        yield Finding(topic="reuse", status="ok", text="A second trial made the same requests.")
