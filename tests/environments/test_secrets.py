import base64
import gzip
import html
import json
import random
import string
from urllib.parse import quote, quote_plus

import pytest

from evalgate import redaction
from evalgate.redaction import HIDDEN, holds_secret, redact
from tests.support.model_server import Raw, completion

KEY = "Zq7/w9Xk+2Lm4Rt8Vb1N/c5Hd3Jf6Gs0PyAe"
AWKWARD = "zq1\"it's\\\né /<&%41 zq1"
# Made here, so that no scanner takes this file for a leak.
BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    for name in ("_secrets", "_short_spellings", "_pieces"):
        monkeypatch.setattr(redaction, name, type(getattr(redaction, name))())
    redaction._cached.cache_clear()


SPELLINGS = {
    "plain": str,
    "json": lambda text: json.dumps(text)[1:-1],
    "json, with slashes": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "json in json": lambda text: json.dumps(json.dumps(text).replace("/", "\\/"))[3:-3],
    "json, all in codes": lambda text: "".join(
        f"\\u{unit}" for unit in text.encode("utf-16-be").hex(" ", 2).upper().split()
    ),
    "repr": lambda text: repr(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "address": lambda text: quote(text, safe=""),
    "address in an address": lambda text: quote(quote(text, safe="")),
    "form": quote_plus,
    "html": html.escape,
    "hex": lambda text: text.encode().hex(),
    "coloured": lambda text: f"{text[:5]}\x1b[31m{text[5:]}",
}


@pytest.mark.parametrize("secret", [KEY, AWKWARD, "p/w&d 9é😀"])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_is_hidden_and_the_text_around_it_is_kept(secret, spell):
    redaction.hide(secret)
    text = f"a\\tb%20c ({spell(secret)}) d\\n"

    assert redact(text) == f"a\\tb%20c ({HIDDEN}) d\\n"
    assert holds_secret(text)


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_base64_is_hidden_wherever_the_secret_starts(user):
    redaction.hide(KEY)
    left = redact(base64.b64encode(f"{user}{KEY}".encode()).decode())
    assert len(left.replace(HIDDEN, "")) <= 12


def test_every_long_part_of_a_generated_key_is_hidden_wherever_it_stands():
    chance = random.Random(1)
    key = "".join(chance.choices(string.ascii_letters + string.digits, k=48))
    redaction.hide(key)
    for start in range(len(key) - 11):
        margin = " " * chance.randrange(12)
        assert redact(f"{margin}{key[start : start + 12]}.") == f"{margin}{HIDDEN}."


@pytest.mark.parametrize(
    ("secret", "shown"),
    [
        (KEY, f"{KEY[:12]}...{KEY[-13:]}"),
        (KEY, f"{KEY[:7]}...{KEY[-6:]}"),
        ("correct-horse-battery-staple", "correct-hors...attery-staple"),
    ],
)
def test_both_ends_of_a_shortened_secret_are_hidden(secret, shown):
    redaction.hide(secret)
    assert redact(f"assert '{shown}' == ''") == f"assert '{HIDDEN}...{HIDDEN}' == ''"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        *[("key ", prefix + BODY, ".") for prefix in ("sk-", "sk-ant-api03-", "ghp_", "AIza")],
        ("line\\n", "hf_" + BODY, '"'),
        ("'", f"sk-{BODY[:9]}...{BODY[-13:]}", "'"),
        ("id ", "AKIA" + "QWERTYUIOPASDFGH", ""),
        ("", f"eyJ{BODY}.eyJ{BODY}.{BODY}", " expired"),
        ("Authorization: Bearer ", BODY, ""),
        ("https://host/v1?api_key=", BODY, "&page=2"),
        ("redis://", ":hunter2", "@cache:6379"),
        ("postgres://", "me:p@ss", "@db/shop"),
        ("amqp:\\/\\/", "me:word", "@queue"),
        ("https://", BODY, "@host/repository"),
        ("Server=db;Password=", "word", ";"),
        ("", f"-----BEGIN PRIVATE KEY-----\n{BODY}\nab==\n-----END PRIVATE KEY-----", "\n"),
    ],
)
def test_a_well_known_shape_is_hidden_though_no_variable_holds_it(before, secret, after):
    assert (
        redact(before + secret + after)
        == before + HIDDEN + after
        == redact(redact(before + secret + after))
    )


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DATABASE_URL", "postgres://shop:s3%2Fcret-word@db/shop", "s3/cret-word"),
        ("STORAGE", f"AccountName=shop;AccountKey={KEY};", KEY),
        ("ALERT_WEBHOOK_URL", f"https://chat.example.com/hooks/{BODY}", BODY),
        ("CREDENTIALS", json.dumps({"type": "account", "private_key": KEY}), KEY),
        ("SHOP_AUTH", f"Token {BODY}", BODY),
        ("DB_PASSWORD", "swordfish", "swordfish"),
        ("SHOP", BODY, BODY),
    ],
)
def test_the_secret_within_a_variable_is_hidden_on_its_own(name, value, secret):
    redaction.hide_environment({name: value})
    redaction.hide_generated({name: value})
    assert redact(f"<{secret}>") == f"<{HIDDEN}>"


def test_ordinary_settings_and_text_are_left_alone():
    settings = {
        "MODEL": "claude-3-5-sonnet-20241022",
        "LLM": "meta-llama/Meta-Llama-3.1-70B-Instruct",
        "TOKEN_MODEL": "gpt-4o-mini",
        "USE_AUTH": "true",
        "AUTH": "disabled",
        "MAX_OUTPUT_TOKENS": "10000000",
        "SORT_KEY": "created_at",
        "AUTH_SERVER": "https://login.example.com/oauth2/token",
        "DOCS": f"https://docs.example.com/d/{BODY}",
        "ASSISTANT_ID": f"asst_{BODY}",
        "DB_PASSWORD": "password",
        "OPENAI_API_KEY": "your-api-key-here",
        "OTHER_KEY": "xxxxxxxxxxxxxxxx",
    }
    secrets = {
        "SESSION_SECRET": "internationalisation-development-secret-for-the-shop",
        "DATABASE_URL": "postgres://bookshop:bookshop@db/bookshop",
        "ANTHROPIC_API_KEY": "sk-ant-api03-" + KEY,
        "CREDENTIALS": json.dumps({"type": "service_account", "private_key": KEY}),
    }
    redaction.hide_environment(settings | secrets)
    redaction.hide_generated(settings | secrets)
    texts = [
        *settings.values(),
        "The bookshop is in development... Its secret... is a service_account.",
        "Keys start with sk-ant-api03- and sk-learn-compatible-estimators-2024 is none.",
        "hf_hub_download_with_retries(task-a1b2c3d4e5f6g7h8i9j0), 100%25, C:\\new\\",
        '{"url": "http://localhost:8000","mail":"me@example.com"} ssh://git@host/shop',
        "Bearer authentication/authorization, at commit 0a1b2c3d4e5f60718293a4b5c6d7e8f901234567",
    ]
    assert [text for text in texts if redact(text) != text] == []


def test_a_text_that_was_seen_before_its_secret_was_known_is_hidden_afterwards():
    assert redact("<swordfish>") == "<swordfish>"
    redaction.hide("swordfish")
    assert redact("<swordfish>") == f"<{HIDDEN}>"


def test_another_secret_is_seen_through_its_escapes():
    assert holds_secret('"one\\/two"', ["one/two"])
    assert not holds_secret('"one\\/two"', ["one/three"])


def test_no_env_file_leaks_into_a_report_or_a_store_and_checks_see_the_real_reply(app):
    files = {
        "../.env": "ABOVE_TOKEN=zq1-above-the-repository",
        ".env.production": "SHOP_KEY=zq2-for-production",
        "server/.env": "CACHE=redis://:zq3-in-a-folder@cache",
        ".env.test": f"SHOP=zq4{BODY}\nnot a variable",
    }
    for name, text in files.items():
        app.write(name, text + "\n")
    (app.root / ".env.old").write_bytes(b"# caf\xe9\nOLD_SECRET=zq5-not-in-utf8\n")
    app.write(".gitignore", ".env*\nreport.*\n")
    app.write("bot.sh", "echo right")
    app.record('checks = [{ type = "contains" }, { type = "not_contains", value = "-for-p" }]')
    said = f"zq1-above-the-repository zq2-for-production zq3-in-a-folder zq4{BODY} zq5-not-in-utf8"
    app.write("bot.sh", f'[ "$(cat)" = a ] && echo right {said} || {{ echo {said} >&2; exit 1; }}')
    reports = [f"report.{ending}" for ending in ("md", "json", "xml", "html", "txt")]

    ran = app.evalgate("check", *(f"--output={name}" for name in reports), expect=1)

    kept = [file.read_bytes() for file in app.root.glob(".git/evalgate/**/*") if file.is_file()]
    stored = b"".join(gzip.decompress(each) if each[:1] == b"\x1f" else each for each in kept)
    for text in (ran.stdout + ran.stderr, stored.decode(), *map(app.read, reports)):
        assert "redacted" in text
        assert [number for number in "12345" if f"zq{number}-" in text or BODY in text] == []
    cases = json.loads(app.read("report.json"))["suites"][0]["cases"]
    assert {case["verdict"] for case in cases} == {"regressed"}


def test_a_reply_that_holds_an_escaped_secret_is_not_stored_in_the_answers(app, model):
    def answer(request):
        reply = completion({"content": f"right {KEY}" if request.user == "a" else "right"})
        return Raw(body=json.dumps(reply.body).replace("/", "\\/").encode())

    model.answer = answer
    app.write(".env.production", f"SHOP_KEY={KEY}")
    target = f'type = "openai"\nmodel = "m"\nbase_url = "{model.url}"\nsystem = "Use {KEY}."'
    app.configure('reuse = "1d"', target)

    app.evalgate("run", "--trials", "1", expect=0)

    files = [file for file in app.root.glob(".git/evalgate/answers/**/*") if file.is_file()]
    stored = b"".join(gzip.decompress(file.read_bytes()) for file in files).decode()
    assert stored.count('"right"') == 2
    assert KEY[4:20] not in stored + app.stored()
