from pathlib import Path

import pytest


@pytest.mark.parametrize("fact", ["30 days", "open"])
def test_the_prompt_states(fact, record_property):
    prompt = Path("prompt.md").read_text()
    record_property("output", prompt)
    assert fact in prompt
