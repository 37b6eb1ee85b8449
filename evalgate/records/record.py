"""What all records share, and how stored ones are read back."""

import hashlib
import json
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from evalgate.config.validation import explain
from evalgate.errors import NewerFormatError, UsageError

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


R = TypeVar("R", bound=Record)


def parse_stored(kind: type[R], data: bytes, name: str, remedy: str) -> R:
    """Reads a record that carries a `format`. A newer format is refused, never guessed at."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        cause = "it holds a merge conflict" if b"\n=======" in data else f"not JSON ({error})"
        raise UsageError(f"{name}: {cause}. {remedy}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormatError(
            f"{name} has format {version}, and this evalgate reads up to {FORMAT}. "
            "Upgrade evalgate."
        )
    if version != FORMAT:
        raise UsageError(f"{name}: it has no `format` that evalgate wrote. {remedy}")
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise UsageError(f"{name}: {explain(error, document)} {remedy}") from None


def digest(*parts: object, length: int = 16) -> str:
    """A short hash of JSON values. Stored fingerprints are made with it, so it must not change."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
