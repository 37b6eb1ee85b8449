"""A case's images in chat messages, as parts in the format of Chat Completions.

A file's name may give the answer away, so text holds a label such as `[image 1]` in its place.
"""

import base64
from collections.abc import Sequence
from typing import Any

from evalgate.errors import TrialFault
from evalgate.records.cases import Image
from evalgate.records.chats import as_parts, last_user_in, parts_of
from evalgate.templates import as_text, map_texts


def url_of(image: Image) -> str:
    if image.path is None:
        return image.source
    try:
        data = base64.b64encode(image.path.read_bytes()).decode()
    except OSError as error:
        raise TrialFault(f"The image `{image.source}` cannot be read: {error.strerror}.") from None
    return f"data:{image.media_type};base64,{data}"


def labelled(value: Any, images: Sequence[Image]) -> Any:
    """Return `value` with a label wherever it names one of the images."""
    if not images:
        return value
    labels = {image.source: label for label, image in _by_label(images).items()}
    # One name may hold another.
    sources = sorted(labels, key=len, reverse=True)

    def within(text: str) -> str:
        for source in sources:
            text = text.replace(source, labels[source])
        return text

    return map_texts(value, within)


def with_images(
    messages: list[dict[str, Any]], images: Sequence[Image], *, is_first: bool = True
) -> list[dict[str, Any]]:
    """Give each labelled part its image. On a first turn, the rest open the user's last message."""
    if not images:
        return messages
    by_label = _by_label(images)
    unplaced = dict(by_label)

    def filled(part: Any) -> Any:
        if not isinstance(part, dict) or "text" in part:
            return part
        if not (label := next((each for each in by_label if each in as_text(part)), None)):
            return part
        unplaced.pop(label, None)
        options = part["image_url"] if isinstance(part.get("image_url"), dict) else part
        return _part(by_label[label], options.get("detail"))

    messages = [
        each | {"content": [*map(filled, parts_of(each))]} if parts_of(each) else each
        for each in messages
    ]
    if unplaced and is_first:
        at = last_user_in(messages, otherwise=len(messages) - 1)
        said = messages[at].get("content")
        rest = [] if as_text(said).strip() in by_label else as_parts(said)
        messages[at] = messages[at] | {"content": [*map(_part, unplaced.values()), *rest]}
    return messages


def _by_label(images: Sequence[Image]) -> dict[str, Image]:
    return {f"[image {number}]": image for number, image in enumerate(images, 1)}


def _part(image: Image, detail: str | None = None) -> dict[str, Any]:
    options = {"detail": detail} if detail else {}
    return {"type": "image_url", "image_url": {"url": url_of(image), **options}}
