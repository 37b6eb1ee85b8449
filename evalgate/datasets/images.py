"""The images that a case names. Their content is part of what the case is."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalgate.datasets import documents, names
from evalgate.datasets.documents import Row
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile, value_at
from evalgate.datasets.rows import LFS_POINTER
from evalgate.records.cases import Case, Image, is_chat
from evalgate.records.chats import image_in, parts_of

_ADDRESS = re.compile(r"https?://|data:image/")
_FIELD = re.compile(
    r"(input_|user_)?(image|img|photo|picture|screenshot|attachment)s?"
    r"(_(path|file|filename|url|uri)s?)?_?\d*"
)
# The four types that providers take, which refuse a file that is not what it is declared to be.
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"(?s)RIFF....WEBP",
}


class Images:
    def __init__(self, file: CaseFile) -> None:
        self._file, self._chosen = file, file.fields.images
        data = {*map(names.plain, file.fields.data or ())}
        named = (key for key in file.found.keys if _FIELD.fullmatch(names.plain(key)))
        self._keys = [key for key in named if names.plain(key) not in data]
        self._read: dict[str, Image] = {}

    def __call__(self, case: Case, row: Row) -> Case:
        written = list(self._inferred(case, row) if self._chosen is None else self._named(row))
        images = tuple(self._image(source) for source in dict.fromkeys(written))
        return case.model_copy(update={"images": images}) if images else case

    def _named(self, row: Row) -> Iterator[str]:
        for key in self._file.found.images:
            yield from _texts(value_at(row.values, key))

    def _inferred(self, case: Case, row: Row) -> Iterator[str]:
        """An image's field may hold a caption instead, and any text may end like a file's name."""
        inside = case.input if isinstance(case.input, dict) else {}
        for key, value in (*inside.items(), *((key, row.values.get(key)) for key in self._keys)):
            is_named = _FIELD.fullmatch(names.plain(key))
            for text in _texts(value):
                is_path = names.IMAGE_ENDING.search(text) and (
                    is_named or text.startswith("file://")
                )
                if (
                    is_path
                    or (is_named and _ADDRESS.match(text))
                    or is_image_file(self._file, text)
                ):
                    yield text
        if isinstance(case.input, str) and is_image_file(self._file, case.input):
            yield case.input
        for message in case.input if is_chat(case.input) else ():
            yield from filter(None, map(image_in, parts_of(message)))

    def _image(self, written: str) -> Image:
        if _ADDRESS.match(written):
            return Image(source=written, digest=hashlib.sha256(written.encode()).hexdigest())
        if written not in self._read:
            self._read[written] = self._load(written)
        return self._read[written]

    def _load(self, written: str) -> Image:
        if (path := _find(self._file, written)) is None:
            raise ValueError(
                f"the image `{written:.200}` is neither beside the dataset nor beside the "
                'configuration. Correct the path, or set `fields = { images = "" }`.'
            )
        try:
            with path.open("rb") as file:
                data = file.read(documents.MAX_IMAGE_BYTES + 1)
        except OSError as error:
            raise ValueError(f"the image `{written}`: {error.strerror}.") from None
        if data.startswith(b"version https://git-lfs"):
            raise ValueError(f"the image `{written}`: {LFS_POINTER}")
        kind = next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, data)), None)
        if kind is None or len(data) > documents.MAX_IMAGE_BYTES:
            raise ValueError(
                f"`{written}` is not a PNG, JPEG, GIF or WebP image of at most "
                f"{documents.MAX_IMAGE_BYTES // 10**6} MB. Convert it."
            )
        digest = hashlib.sha256(data).hexdigest()
        return Image(source=written, digest=digest, path=path.absolute(), media_type=kind)


def is_image_file(file: CaseFile, text: str) -> bool:
    return len(text) < 1000 and bool(names.IMAGE_ENDING.search(text) and _find(file, text))


def _find(file: CaseFile, written: str) -> Path | None:
    name = written.removeprefix("file://").replace("\\", "/")
    places = ((file.folder / file.name).parent / name, file.folder / name)
    return next(filter(os.path.isfile, places), None)


def _texts(value: Any) -> list[str]:
    items = unpacked(value) if isinstance(value, str) and value.startswith("[") else value
    items = items if isinstance(items, list) else [items]
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]
