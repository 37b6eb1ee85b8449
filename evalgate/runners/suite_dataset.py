"""A suite's dataset, read with the knowledge of which fields its checks and its target use."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalgate.checks.planning import fields_read
from evalgate.config.suites import Suite
from evalgate.config.targets import ModelSettings
from evalgate.datasets.attachments import refuse_unused_files, with_files
from evalgate.datasets.loading import Dataset, load_dataset
from evalgate.datasets.misreadings import Uses
from evalgate.errors import UsageError
from evalgate.records.cases import Case
from evalgate.targets.prompt import fields_sent
from evalgate.templates import placeholders


def dataset_of(suite: Suite, folder: Path) -> Dataset:
    uses = uses_of(suite, folder)
    dataset = load_dataset(folder, suite.dataset, suite.fields, suite.encoding, uses)
    if suite.target.workspace_paths is not None:
        dataset = replace(dataset, cases=with_files(dataset.cases, folder))
    elif "files" not in (suite.fields.data or ()):
        refuse_unused_files(dataset.cases)
    return replace(dataset, warnings=(*dataset.warnings, *_images_left_out(suite, dataset.cases)))


def uses_of(suite: Suite, folder: Path) -> Uses:
    target = suite.target
    uses = Uses(lambda cases: fields_read(suite, cases, folder))
    if not isinstance(target, ModelSettings):
        given = [] if target.workspace_paths is None else ["files"]
        return uses._replace(sent=[*placeholders(target.model_dump_json()), *given])
    # A prompt that cannot be read is reported when the target opens, after any `setup`.
    with suppress(UsageError):
        has_system_prompt = bool(target.system or target.system_file)
        return Uses(uses.checked, fields_sent(target, folder), True, has_system_prompt)
    return uses


def _images_left_out(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    if suite.target.type != "http":
        return
    paths = placeholders(suite.target.model_dump_json(include={"body"}))
    case = next((case for case in cases if any(image.path for image in case.images)), None)
    if case and not any(path.partition(".")[0] in ("messages", "image_urls") for path in paths):
        yield (
            f"{case.where} has an image, and the target's `body` holds at most its name. To send "
            "it, use {{messages}}, or {{image_urls.0}} for a data URL."
        )
