from random import Random

import pytest

from evalgate.commands.init_suite import MODELS
from tests.support.model_server import completion

# The scripted model uses 10 tokens in and 5 out, so a call costs two cents.
PRICE = "price = { input = 1000, output = 2000 }"


def test_cost_is_given_for_case_and_run_beside_the_bases(scripted):
    scripted.recorded("ab", target=PRICE)

    ran = scripted.json("check", expect=0)

    assert ran.cases["a"]["usage"] == pytest.approx(
        {"input_tokens": 50, "output_tokens": 25, "cost": 0.1}
    )
    assert ran.suite["summary"]["total_usage"]["cost"] == pytest.approx(0.2)
    assert ran.suite["diff"]["recorded"]["spend"]["usage"]["cost"] == pytest.approx(0.2)


def test_an_unknown_price_is_unknown_and_a_providers_own_is_used(scripted):
    scripted.set_up("a")
    assert scripted.json("run", expect=0).cases["a"]["usage"]["cost"] is None
    assert "$0" not in scripted.evalgate("show", expect=0).stdout
    assert "unknown" in scripted.json("run", "--max-cost", 1, expect=3).json["reason"]

    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25}
    scripted.model.answer = lambda _: completion({"content": "right"}, usage=usage)
    assert scripted.json("run", expect=0).cases["a"]["usage"]["cost"] == 1.25


def test_max_cost_is_never_overspent_however_many_run_at_once(scripted):
    scripted.set_up("abcdefgh", settings="concurrency = 32", target=PRICE)

    ran = scripted.json("run", "--max-cost", 0.21, expect=3)

    assert len(scripted.model.requests) == 10
    assert "--max-cost" in ran.json["reason"]


def test_a_dry_run_needs_no_key_and_uses_the_last_runs_tokens(scripted):
    scripted.set_up("abcd", target=f'{PRICE}\napi_key_env = "SOME_KEY"')
    guess = scripted.json("run", "--dry-run", expect=0)
    assert (guess.json["usual"]["calls"], guess.suite["tokens_from"]) == (20, "the prompts' length")
    assert not scripted.model.requests
    scripted.evalgate("baseline", "--limit", 2, expect=0, env={"SOME_KEY": "a-key-for-tests"})
    assert len(scripted.model.requests) == 10

    forecast = scripted.json("check", "--dry-run", expect=0).json

    assert forecast["usual"] == pytest.approx({"calls": 20, "cost": 0.4})
    assert forecast["worst"]["calls"] > 20
    assert "$0.40" in scripted.evalgate("baseline", "--dry-run", expect=0).stdout
    assert len(scripted.model.requests) == 10


def test_listed_prices_apply_only_at_the_providers_own_address(scripted):
    scripted.set_up("a")
    scripted.edit("evalgate.toml", "scripted", MODELS["openai"])
    assert scripted.json("run", "--dry-run", expect=0).json["usual"]["cost"] is None

    scripted.edit("evalgate.toml", f'base_url = "{scripted.model.url}"', "")
    assert 0 < scripted.json("run", "--dry-run", expect=0).json["usual"]["cost"] < 0.01


def test_compare_names_a_winner_only_when_it_is_clear(scripted):
    names = [f"c{n}" for n in range(30)]
    variants = "".join(
        f'[suites.main.variants.{name}]\nsystem = "{{}}"\nmodel = "{name}"\n'
        for name in ("poor", "close")
    )
    scripted.set_up(names, settings="trials = 1", target=variants)
    fails = {"scripted": [], "poor": names[:20], "close": names[:1]}
    scripted.model.answer = lambda r: "wrong" if r.user in fails[r.body["model"]] else "right"

    every = scripted.json("compare", expect=0).json
    clear = scripted.json("compare", "--variant", "poor", "--variant", "close", expect=0).json
    close = scripted.evalgate("compare", "--variant", "close", expect=0).stdout

    assert [each["name"] for each in every["variants"]] == ["current", "poor", "close"]
    assert every["winner"] is None
    assert clear["winner"] == "close"
    assert clear["contrasts"][0]["change"]["value"] == pytest.approx(19 / 30, abs=0.001)
    assert "no clear winner: over 30 cases, the difference may be chance" in close
    assert (
        "Did you mean `poor`" in scripted.evalgate("compare", "--variant", "por", expect=2).stderr
    )
    scripted.evalgate("diff", "HEAD", "HEAD", expect=2)


def test_a_dry_run_counts_what_the_last_check_took_and_the_ceiling(scripted):
    random = Random(3)
    rates = {f"c{n}": (1, 0.95, 0.9, 0.8)[n % 4] for n in range(40)}
    scripted.model.answer = lambda ask: "right" if random.random() < rates[ask.user] else "wrong"
    scripted.recorded(list(rates), settings="concurrency = 1")
    scripted.change(harmless="P")

    made = scripted.json("check", "--quick").suite["calls"]
    forecast = scripted.json("check", "--quick", "--dry-run", expect=0).suite

    assert forecast["usual"]["calls"] == made > forecast["cases"]
    assert forecast["worst"]["calls"] == forecast["cases"] + 120
