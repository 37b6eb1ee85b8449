import json

import pytest

from evalgate.config.suites import Fields
from evalgate.datasets.loading import load_dataset
from evalgate.errors import UsageError


@pytest.fixture
def load(tmp_path):
    """Saves text, bytes or a list of records as `name`, and loads it."""

    def load(name, content, **fields):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(tmp_path, [name], Fields(**fields))

    return load


@pytest.fixture
def refusal(load):
    """The message with which such a file is refused."""

    def refusal(name, content, **fields):
        with pytest.raises(UsageError) as caught:
            load(name, content, **fields)
        return str(caught.value)

    return refusal
