"""What `doctor` found."""

from typing import Literal

from evalgate.records.record import FORMAT, Record

# "warning" is something to act on today. "broken" keeps a check from running at all.
Health = Literal["ok", "warning", "broken", "untried"]


class Finding(Record):
    # Such as "key", "target", "checks", "baseline" or "control".
    topic: str
    status: Health
    text: str
    # What to do, and the command or the line of configuration that does it.
    advice: str | None = None
    fix: str | None = None


class SuiteCheckup(Record):
    name: str
    # The one that was tried.
    case: str | None = None
    findings: tuple[Finding, ...]


class Checkup(Record):
    format: int = FORMAT
    # 0 if a check could run, and otherwise 2 or 3, as for any command.
    exit_code: int
    suites: tuple[SuiteCheckup, ...]
    # About the repository, and not one suite.
    findings: tuple[Finding, ...] = ()
