"""How a reply differs from an earlier one. It is worked out once, and every format shows it."""

from typing import Literal

from evalgate.records.record import Record

Moment = Literal["before", "now"]
# A stretch of text as it was, and as it is. The two are equal where nothing changed.
Span = tuple[str, str]


class Change(Record):
    """One part of the two replies. Long stretches are cut to their ends."""

    part: Literal["user", "output", "field", "tool call", "passage", "file"]
    # The field's path, the tool with its argument's path, the passage's rank, or the file's path.
    name: str = ""
    # In a conversation, counted from 1.
    turn: int | None = None
    spans: tuple[Span, ...] = ()
    # Set where the other reply has no such part.
    only: Moment | None = None

    @property
    def same(self) -> bool:
        return not self.only and all(before == now for before, now in self.spans)


class Difference(Record):
    # The replies that there are: a crash has none, and an earlier one is not always stored.
    moments: tuple[Moment, ...] = ()
    changes: tuple[Change, ...] = ()
    # Further changes, which were too many to keep.
    left_out: int = 0
    # Why no difference can be seen.
    note: str | None = None
