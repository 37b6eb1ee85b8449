"""What a command would spend."""

from typing import Literal

from evalgate.records.record import FORMAT, Record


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
