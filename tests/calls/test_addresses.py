"""Where the proxy's variables lead. No call is made."""

import pytest

from evalgate.calls.addresses import destinations, past_other_proxies
from evalgate.errors import UsageError

OWN, GATEWAY, OTHER = "https://api.openai.com/v1", "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
BOTH_OWN = {"OPENAI_BASE_URL": OWN, "OPENAI_API_BASE": OWN}


def relayed(project, variables, provider="OPENAI", proxy=True):
    found = destinations(proxy, variables, project.root).relayed
    return {name: url.geturl() for name, url in found.items() if provider in name}


@pytest.mark.parametrize(
    ("variables", "added"),
    [
        ({}, BOTH_OWN),
        ({"OPENAI_API_BASE": OWN}, BOTH_OWN),
        ({"OPENAI_API_BASE": GATEWAY}, {}),
        ({"OPENAI_BASE_URL": GATEWAY}, {}),
        ({"OPENAI_BASE_URL": GATEWAY, "OPENAI_API_BASE": OTHER}, {}),
        ({"AZURE_OPENAI_ENDPOINT": GATEWAY}, {}),
    ],
)
def test_each_variable_leads_where_it_did_and_none_is_added_that_could_outrank_it(
    project, variables, added
):
    assert relayed(project, variables) == variables | added


@pytest.mark.parametrize(
    "variables",
    [{"AZURE_OPENAI_API_KEY": "k"}, {"LANGSMITH_GATEWAY": "1"}, {"AZURE_OPENAI_ENDPOINT": "<url>"}],
)
def test_a_sign_of_another_address_leaves_the_clients_alone(project, variables):
    assert relayed(project, variables) == {}


def test_each_provider_is_judged_by_its_own_variables(project):
    gateway = {"ANTHROPIC_API_URL": GATEWAY}
    assert relayed(project, gateway, "ANTHROPIC") == gateway
    assert relayed(project, gateway) == BOTH_OWN


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        (".env", f"OPENAI_API_BASE={GATEWAY}", {"OPENAI_API_BASE": GATEWAY}),
        (".env.production", f"OPENAI_API_BASE={GATEWAY}", {}),
        ("app/.env", f"export OPENAI_BASE_URL={GATEWAY}", {}),
        (".env.example", f"OPENAI_API_BASE={GATEWAY}", BOTH_OWN),
        ("app.py", 'os.environ["OPENAI_API_BASE"] = settings.gateway', {}),
        ("app.py", 'url = os.getenv("OPENAI_BASE_URL", GATEWAY)', {}),
        ("app.py", 'url = os.getenv("OPENAI_BASE_URL") or GATEWAY', {}),
        ("app.py", "    openai_base_url: str = GATEWAY", {}),
        ("app.ts", "const url = process.env.OPENAI_BASE_URL ?? gateway;", {}),
        ("app.ts", 'import { AzureOpenAI } from "openai";', {}),
        ("app.py", 'OpenAI(base_url=os.getenv("OPENAI_BASE_URL"), timeout=5)', BOTH_OWN),
        ("app.py", f'url = os.getenv("OPENAI_BASE_URL", "{OWN}")', BOTH_OWN),
        ("app.ts", "new OpenAI({ baseURL: process.env.OPENAI_BASE_URL });", BOTH_OWN),
        ("app.py", "# Set OPENAI_BASE_URL to use a gateway.", BOTH_OWN),
        ("README.md", "Set OPENAI_BASE_URL to use a gateway.", BOTH_OWN),
    ],
)
def test_an_address_that_the_application_may_choose_for_itself(project, file, text, expected):
    project.write(file, text + "\n")
    assert relayed(project, {}) == expected


def test_env_files_that_disagree_leave_the_choice_to_the_application(project):
    project.write(".env", f"OPENAI_BASE_URL={GATEWAY}\n")
    project.write(".env.local", f"OPENAI_BASE_URL={OTHER}\n")
    assert relayed(project, {}) == {}


def test_naming_a_variable_does_not_make_it_outrank_another(project):
    assert relayed(project, {"OPENAI_API_BASE": GATEWAY}, proxy=("OPENAI_BASE_URL",)) == {}


def test_a_value_that_is_no_address_is_refused(project):
    with pytest.raises(UsageError, match="cannot pass calls on to OPENAI_BASE_URL"):
        relayed(project, {"OPENAI_BASE_URL": "localhost"})


def test_a_companys_proxy_is_not_used_to_reach_this_one():
    assert past_other_proxies({}) == {}
    changed = past_other_proxies({"HTTP_PROXY": "http://127.0.0.1:1", "NO_PROXY": "intranet"})
    assert set(changed.values()) == {"intranet,127.0.0.1"}
