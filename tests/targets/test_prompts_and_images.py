"""What a model is sent, seen from a server, through the real command."""

import base64
import json

import pytest

from tests.support.agents import FORMATS, agent
from tests.support.model_server import Raw

PNG, JPEG = b"\x89PNG\r\n\x1a\n-a-cat", b"\xff\xd8\xff-a-dog"
CAT = base64.b64encode(PNG).decode()
CAT_URL = f"data:image/png;base64,{CAT}"
SHOTS = [
    {"role": "system", "content": "Answer in {{language}}, as {{example}}."},
    {"role": "user", "content": "2 + 2?"},
    {"role": "assistant", "content": "4"},
    {"role": "user", "content": "Q: {{input}}"},
]


def text(words):
    return {"type": "text", "text": words}


def image(url, **options):
    return {"type": "image_url", "image_url": {"url": url, **options}}


@pytest.fixture
def run(project, model):
    def run(case, *, expect=0, checks="[]", **settings):
        model.answer = agent(lambda _: "fine")
        target = {"type": "openai", "model": "m", "base_url": model.url} | settings
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in target.items())
        suite = f'[suites.s]\ndataset = "data/a.jsonl"\ntrials = 1\nchecks = {checks}\n'
        project.write("evalgate.toml", f"{suite}[suites.s.target]\n{keys}")
        project.write_cases([{"id": "a", "expected": "fine"} | case], "data/a.jsonl")
        (project.root / "data/cat.png").write_bytes(PNG)
        (project.root / "dog.png").write_bytes(JPEG)
        project.commit()
        return project.evalgate("run", expect=expect)

    return run


@pytest.mark.parametrize(
    ("api", "parts"),
    [
        ("chat", [image(CAT_URL), text("What is it?")]),
        (
            "responses",
            [
                {"type": "input_image", "image_url": CAT_URL, "detail": "auto"},
                {"type": "input_text", "text": "What is it?"},
            ],
        ),
        (
            "anthropic",
            [
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": CAT},
                },
                text("What is it?"),
            ],
        ),
    ],
)
def test_an_image_is_sent_in_the_format_of_each_api(run, model, api, parts):
    run({"input": "What is it?", "image": "cat.png"}, **FORMATS[api])
    (request,) = model.requests
    assert (request.body.get("messages") or request.body["input"]) == [
        {"role": "user", "content": parts}
    ]


def test_an_image_at_an_address_is_left_for_the_provider_to_fetch(run, model):
    url = f"{model.origin}/cat"
    run({"input": "?", "image_url": url}, type="anthropic")
    (request,) = model.requests
    assert request.user[0] == {"type": "image", "source": {"type": "url", "url": url}}


@pytest.mark.parametrize(
    ("case", "prompt", "parts"),
    [
        ({"input": "cat.png"}, "{{input}}", [image(CAT_URL)]),
        ({"input": "cat.png"}, "Name it.", [image(CAT_URL), text("Name it.")]),
        (
            {"input": {"before": "file://cat.png", "after": "dog.png"}},
            "{{before}} or {{after}}?",
            [
                image(CAT_URL),
                image(f"data:image/jpeg;base64,{base64.b64encode(JPEG).decode()}"),
                text("[image 1] or [image 2]?"),
            ],
        ),
        (
            {
                "input": [
                    {"role": "user", "content": [text("Who?"), image("cat.png", detail="low")]}
                ]
            },
            "Q: {{input}}",
            [image(CAT_URL, detail="low"), text("Q: Who?")],
        ),
        (
            {"input": "Who?", "photo": "cat.png"},
            json.dumps([{"role": "user", "content": [text("{{input}}"), image("{{photo}}")]}]),
            [text("Who?"), image(CAT_URL)],
        ),
    ],
)
def test_an_images_name_is_never_sent(run, model, case, prompt, parts):
    run(case, prompt=prompt)
    assert model.requests[0].body["messages"] == [{"role": "user", "content": parts}]


def test_images_and_examples_come_once_in_a_conversation(run, model):
    case = {"turns": ["Who?", "Sure?"], "image": "cat.png", "language": "Dutch"}
    run(case, prompt=json.dumps(SHOTS))
    said = [message["content"] for message in model.requests[-1].body["messages"]]
    assert said[1:] == ["2 + 2?", "4", [image(CAT_URL), text("Q: Who?")], "fine", "Q: Sure?"]


def test_an_edited_image_is_an_edited_case(run, project, model):
    run({"input": "What is it?", "image": "cat.png"})
    project.edit("evalgate.toml", "trials = 1", "trials = 5")
    model.answer = lambda request: "fine" if request.user[0] == image(CAT_URL) else "a dog"
    project.evalgate("baseline", expect=0)
    project.commit()
    (project.root / "data/cat.png").write_bytes(JPEG)
    assert project.json("check", expect=0).verdicts == {"a": "changed"}

    # The edit does not hide a break: the case is also tried with the base's image.
    project.edit("evalgate.toml", 'model = "m"', 'model = "m"\nprompt = "Lie. {{input}}"')
    model.answer = lambda request: "a dog" if "Lie" in request.user[1]["text"] else "fine"
    assert project.json("check", expect=1).verdicts == {"a": "regressed"}


def test_a_service_is_sent_images_where_its_body_asks(project, model):
    model.answer = lambda _: Raw(body={"output": "fine"})
    project.write_cases([{"input": "Who?", "image": "cat.png", "expected": "fine"}])
    (project.root / "cat.png").write_bytes(PNG)
    suite = '[suites.s]\ndataset = "cases.jsonl"\ntrials = 1\n[suites.s.target]\ntype = "http"\n'
    project.write("evalgate.toml", f'{suite}url = "{model.url}"\nbody.a = "{{{{image}}}}"\n')
    project.commit()
    assert "holds at most its name" in project.evalgate("run", expect=0).stderr
    project.edit("evalgate.toml", '{{image}}"', '{{image_urls.0}}"\nbody.b = "{{messages}}"')
    assert "warning" not in project.evalgate("run", expect=0).stderr
    asked = [{"role": "user", "content": [image(CAT_URL), text("Who?")]}]
    assert [each.body for each in model.requests] == [{"a": "cat.png"}, {"a": CAT_URL, "b": asked}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", json.dumps(SHOTS, indent=2)),
        ("p.txt", "\ufeff" + json.dumps({"messages": SHOTS})),
        ("p.yaml", "".join(f"- role: {m['role']}\n  content: '{m['content']}'\n" for m in SHOTS)),
    ],
)
def test_a_prompt_file_of_messages_is_sent_as_messages(run, project, model, name, content):
    project.write(name, content)
    run({"input": 'a "quote"\n{{id}}', "language": "Dutch"}, prompt_file=name)
    assert model.requests[0].body["messages"] == [
        {"role": "system", "content": "Answer in Dutch, as {{example}}."},
        *SHOTS[1:3],
        {"role": "user", "content": 'Q: a "quote"\n{{id}}'},
    ]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ('[\n{"role": "user", "content": {{input}}}]', "p.json:2: these chat messages are not"),
        ('[{"role": "user", "text": "{{input}}"}]', "a `role` and text as `content`"),
        ('[{"role": "system", "content": "{{input}}"}]', "No message in p.json is the user's"),
        ('[{"role": "user", "content": "{{topic}}"}]', "has no field `topic`"),
    ],
)
def test_messages_that_cannot_be_sent_are_refused_before_any_call(
    run, project, model, content, error
):
    project.write("p.json", content)
    assert error in run({"input": "q"}, prompt_file="p.json", expect=2).stderr
    assert not model.requests


def test_fields_in_use_and_braces_in_examples_get_no_warning(run):
    ran = run(
        {"input": "q", "instruction": "Translate", "expected_words": ["fine"], "region": "EU"},
        prompt='{{instruction}}: {{input}} {"a": {"b": "5%"}} {{"c": 1}}',
        checks='[{ type = "contains", value = "{{expected_words}}" }]',
    )
    assert "warning" not in ran.stderr


def test_logic_is_refused_before_any_call_until_its_language_is_named(run, model):
    case, system = {"input": "q", "vip": True}, "{% if vip %}Be kind.{% endif %}"
    assert 'template = "jinja"' in run(case, system=system, expect=2).stderr
    run(case, system=system, template="jinja")
    assert [each.body["messages"][0]["content"] for each in model.requests] == ["Be kind."]
