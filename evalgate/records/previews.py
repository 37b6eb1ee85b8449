"""What `doctor` and `--dry-run` say of a suite before it is run."""

from typing import Literal, Self

from pydantic import Field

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

    @classmethod
    def of(cls, topic: str, status: Health, text: str, advice: str = "", fix: str = "") -> Self:
        return cls(topic=topic, status=status, text=text, advice=advice or None, fix=fix or None)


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


class Outlay(Record):
    calls: int
    # Dollars; None is unknown.
    cost: float | None


class SuiteForecast(Record):
    name: str
    # Among several configurations, this suite's file.
    config: str | None = None
    cases: int
    # The number that most cases get.
    trials: int
    trials_vary: bool = False
    # Those that stored answers would stand in for. `usual` leaves them out.
    stored_trials: int = 0
    # With `{{tag}}` in `watch`: the ids of the cases that would run, under the reason for each, and
    # the number that would not.
    why: dict[str, list[str]] = {}
    left_out: int = 0
    usual: Outlay
    # Every trial that the policy could ask for. Retries of failed calls are not counted.
    worst: Outlay
    tokens_from: Literal["the last run", "the prompts' length", "nowhere"]


class Forecast(Record):
    format: int = FORMAT
    usual: Outlay
    worst: Outlay
    suites: tuple[SuiteForecast, ...]
    # Each suite that would make no trial, with the reason.
    not_run: dict[str, str] = {}
    # What the report calls each of the `suites`.
    of: str = Field("Suite", exclude=True)
