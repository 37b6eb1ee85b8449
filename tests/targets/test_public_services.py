import pytest

from evalgate.targets.model import is_public_service


@pytest.mark.parametrize(
    ("address", "public"),
    [
        ("https://api.openai.com/v1", True),
        ("https://shop.openai.azure.com/openai/v1", True),
        ("https://openrouter.ai/api/v1", True),
        ("https://generativelanguage.googleapis.com/v1beta/openai", True),
        ("https://api.openai.com.example.invalid/v1", False),
        ("https://gateway.example.invalid/api.openai.com", False),
        ("http://api.openai.com/v1", False),
        ("http://127.0.0.1:4000", False),
    ],
)
def test_only_a_providers_own_host_is_out_of_a_changes_reach(address, public):
    assert is_public_service(address) == public
