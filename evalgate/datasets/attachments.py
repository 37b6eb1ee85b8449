"""The images and the workspace files that a case names. Their content is part of the case."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from evalgate.config.targets import path_in_workspace
from evalgate.datasets import documents, names
from evalgate.datasets.documents import Row, as_list, is_texts
from evalgate.datasets.json_reader import unpacked
from evalgate.datasets.mapping import CaseFile, value_at
from evalgate.datasets.rows import LFS_POINTER
from evalgate.errors import UsageError
from evalgate.records.cases import Case, Files, Image, is_chat
from evalgate.records.chats import image_in, parts_of
from evalgate.templates import as_text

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
        self._file = file
        named = (key for key in file.keys if _FIELD.fullmatch(names.plain(key)))
        self._keys = [key for key in named if names.plain(key) not in file.data]
        # Many cases may share one image.
        self._image = cache(self._load)

    def attach(self, case: Case, row: Row) -> Case:
        if self._file.fields.images is None:
            written = [*self._inferred(case, row)]
        else:
            written = [t for key in self._file.images for t in _texts(value_at(row.values, key))]
        if not written:
            return case
        return case.model_copy(update={"images": tuple(map(self._image, dict.fromkeys(written)))})

    def _inferred(self, case: Case, row: Row) -> Iterator[str]:
        """Find the images by their look, since a field for one may hold a caption instead."""
        inside = case.input.items() if isinstance(case.input, dict) else ()
        for key, value in [*inside, *[(key, row.values.get(key)) for key in self._keys]]:
            is_named = _FIELD.fullmatch(names.plain(key))
            for text in _texts(value):
                is_meant = is_named or text.startswith("file://")
                is_path = is_meant and names.IMAGE_ENDING.search(text)
                is_address = is_named and _ADDRESS.match(text)
                if is_path or is_address or is_image_file(self._file, text):
                    yield text
        if isinstance(case.input, str) and is_image_file(self._file, case.input):
            yield case.input
        for message in case.input if is_chat(case.input) else ():
            yield from filter(None, map(image_in, parts_of(message)))

    def _load(self, written: str) -> Image:
        if _ADDRESS.match(written):
            return Image(source=written, digest=hashlib.sha256(written.encode()).hexdigest())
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
    items = as_list(unpacked(value) if isinstance(value, str) and value.startswith("[") else value)
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]


def refuse_unused_files(cases: Sequence[Case]) -> None:
    """Refuse a skill's evals if no workspace gets their `files`, which only they surely need."""
    for case in cases:
        if case.file.endswith("evals.json") and "prompt" in case.mapped and case.extra.get("files"):
            raise UsageError(
                f"{case.where}: its `files` are not given to the target. Use a `command` with a "
                '`workspace`. If they are only data, set `fields = { data = ["files"] }`.'
            )


def with_files(cases: Sequence[Case], folder: Path) -> tuple[Case, ...]:
    """Give each case what its trials find in their workspace. With none, `files` is plain data."""
    from evalgate.environments.workspaces import files_at

    @cache
    def listed(dataset: str, written: str, is_alone: bool) -> dict[str, Path]:
        beside = (folder / dataset).parent
        # A skill's `evals/evals.json` names its files from the skill's own folder.
        homes = [beside.parent] * (beside.name == "evals" and dataset.endswith("evals.json"))
        places = [home / written for home in (*homes, beside, folder)]
        source = next(filter(os.path.exists, places), places[0])
        is_whole = is_alone and os.path.isdir(source)  # noqa: PTH112
        return files_at(source, "." if is_whole else path_in_workspace(written), folder)

    def read(case: Case, written: Any) -> Files:
        if isinstance(written, dict):
            return {path_in_workspace(name): as_text(text) for name, text in written.items()}
        if not is_texts(paths := as_list(written)):
            raise ValueError("it should be a folder, a list of paths, or a table of name and text.")
        parts = (listed(case.file, path.strip(), path is written) for path in paths)
        return {name: source for part in parts for name, source in part.items()}

    given = []
    for case in cases:
        written = case.extra.get(names.key_among(case.extra, ["files"]) or "files")
        try:
            files = {} if names.is_blank(written) else read(case, unpacked(written))
        except ValueError as error:
            raise UsageError(f"{case.where}, `files`: {error}") from None
        given.append(case.model_copy(update={"files": files}))
    return tuple(given)
