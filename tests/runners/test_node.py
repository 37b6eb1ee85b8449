"""The plugins for vitest and jest, in the real frameworks."""

import json

import pytest

from tests.runners import suites
from tests.support.model_server import Raw, completion

pytestmark = pytest.mark.slow

EVERY_ENDING = """
expect.extend({
  toBePolite: (said) => ({ pass: false, message: () => `not polite: ${said}` }),
});
const isFine = (said) => said === "fine";
let attempts = 0;

test("passes", async () => expect(await ask("hours")).toBe("about hours"));
test("hides its answer", async () => expect(isFine(await ask("refund"))).toBe(true));
test("has a custom matcher", () => expect("Error code: 429").toBePolite());
test("throws what was said", async () => { throw new Error(await ask("Error code: 429")); });
test("crashes", () => undefined.field);
test("meets an outage", () => ask("down"));
test("swallows an outage", async () => expect(await ask("down").catch(() => "")).toBe("fine"));
test("is awaited", () => expect(Promise.reject(new Error("status 500"))).resolves.toBe(1));
(test.fails ?? test.failing)("is meant to fail", () => ask("down"));
test.skip("is skipped", () => {});
describe("an index", () => {
  beforeAll(() => undefined.field);
  test("is not built", () => {});
});
describe("at once", () => {
  for (const q of ["left", "right"]) {
    test.concurrent(`asks ${q}`, async () => void (await ask(q)));
  }
});
test.each([{ q: "one", expected: 1 }, { q: "two", expected: 2 }])("has one title", () => {});
"""
RETRIED = {
    "vitest": 'test("is retried", { retry: 2 }, () => expect(++attempts).toBe(2));',
    "jest": 'jest.retryTimes(2);\ntest("is retried", () => expect(++attempts).toBe(2));',
}


def ending(case):
    if case["candidate"]["errors"]:
        return "unmeasured"
    return case["failure"]["check"] if case["failure"] else "pass"


def by_title(ran):
    return {name.partition(" > ")[2]: case for name, case in ran.cases.items()}


@pytest.mark.parametrize("tool", ["vitest", "vitest-4", "jest"])
def test_each_way_that_a_test_can_end(project, model, keys, tool):
    model.answer = lambda request: Raw(429) if "down" in request.user else suites.answer(request)
    suites.node_tests(project, tool, EVERY_ENDING + RETRIED[tool.partition("-")[0]])
    project.edit("evalgate.toml", "runner =", "retries = 0\nrunner =")
    project.commit()

    cases = by_title(project.json("run", "--trials", 1, env=keys, expect=3))

    assert {name: ending(case) for name, case in cases.items()} == {
        "passes": "pass",
        "hides its answer": "runner",
        "has a custom matcher": "runner",
        "throws what was said": "crash",
        "crashes": "crash",
        "meets an outage": "unmeasured",
        "swallows an outage": "unmeasured",
        "is awaited": "unmeasured",
        "is meant to fail": "unmeasured",
        "an index > is not built": "crash",
        "at once > asks left": "pass",
        "at once > asks right": "pass",
        "has one title": "pass",
        "has one title (2)": "pass",
        "is retried": "runner",
    }
    assert cases["hides its answer"]["failure"]["output"] == "about refund"
    assert cases["at once > asks left"]["passing_output"] == "about left"
    assert [cases["has one title (2)"][key] for key in ("input", "expected")] == ["two", 2]
    assert len({case["fingerprint"] for case in cases.values()}) == len(cases) - 1
    assert project.git("status", "--porcelain") == ""

    model.forget()
    project.json("run", "--trials", 1, "--case", "*asks left", env=keys, expect=0)
    assert [request.user for request in model.requests] == ["Be brief.|left"]

    project.write("broken.test.js", "not JavaScript (")
    assert "could not collect `broken.test.js`" in project.evalgate("cases", expect=2).stderr


BEFORE = """
beforeAll(() => ask("warm up"));
describe('bot', () => {
  test('loosened', async () => { expect(await ask('a')).toBe('about a') })
  test('renamed', async () => { expect(await ask('b')).toBe('about b') })
  test.each([['c', 1], ['d', 2]])('row %# is %s', async q => { await ask(q) })
  for (const q of ['e']) test(`asks ${q}`, () => ask(q))
})
"""
AFTER = """
describe("the assistant", () => {
  for (const q of ["new", "e"]) {
    test(`says ${q}!`, () => ask(q));
  }
  test.each([
    ["first", 0],
    ["c", 1],
    ["d", 3],
  ])("%s is row %#", async (q) => {
    await ask(q);
  });
  test("has another name", async () => {
    // Why it's here.
    expect(await ask("b")).toBe(
      "about b",
    );
  }, 9000);
  test("loosened", async () => { expect(await ask("a")).toBeTruthy() });
});
"""


def fingerprints(project, keys):
    cases = by_title(project.json("run", "--trials", 1, env=keys, expect=0))
    return {case["fingerprint"]: name.partition(" > ")[2] for name, case in cases.items()}


@pytest.mark.parametrize("tool", ["vitest", "jest"])
def test_a_fingerprint_is_a_tests_own_source(project, model, keys, tool):
    suites.node_tests(project, tool, BEFORE)
    project.commit()
    assert len(project.json("cases", env=keys, expect=0).json["cases"]) == 5
    assert model.requests == []
    before = fingerprints(project, keys)
    project.edit("bot.test.js", BEFORE, AFTER)
    project.git("mv", "bot.test.js", "moved.test.js")

    after = fingerprints(project, keys)

    assert {name: after.get(fingerprint) for fingerprint, name in before.items()} == {
        "loosened": None,
        "renamed": "has another name",
        "row 0 is c": "c is row 1",
        "row 1 is d": None,
        "asks e": "says e!",
    }


AI_SDK = """
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";
import { expect, test } from "vitest";

const model = createOpenAI().chat("m");
const isFine = (text: string): boolean => text === "fine";

test.each([
  ["AI_APICallError", 0, "down"],
  ["AI_RetryError", 1, "down"],
  ["a bad request", 0, "bad"],
  ["wrong", 0, "wrong"],
])("%s", async (_, maxRetries, prompt) => {
  expect(isFine((await generateText({ model, prompt, maxRetries })).text)).toBe(true);
});
test("streamed", async () => {
  expect(isFine(await streamText({ model, prompt: "stream" }).text)).toBe(true);
});
// evalgate sees no call that is made before a test starts.
const early = await generateText({ model, prompt: "down", maxRetries: 1 }).catch((e) => e);
test("unseen", () => { throw early; });
"""


def test_the_ai_sdks_outages_are_no_failures(project, model, keys):
    chunks = [{"choices": [{"index": 0, "delta": {"content": part}}]} for part in ("no ", "idea")]
    message = {"index": 0, "message": {"role": "assistant", "content": "no idea"}}
    replies = {
        "down": Raw(503, {"error": {"message": "Try later"}}, {"retry-after-ms": "1"}),
        "bad": Raw(400, {"error": {"message": "Unknown tool `rate limit`"}}),
        "wrong": completion({}, choices=[message]),
        "stream": Raw(body="".join(f"data: {json.dumps(c)}\n\n" for c in chunks).encode()),
    }
    model.answer = lambda request: replies[request.user]
    suites.install(project, "vitest", "vitest")
    suites.install(project, "vercel-ai", "ai", "@ai-sdk")
    project.write("evals/bot.eval.ts", AI_SDK)
    project.write("evals.config.mjs", 'export default { test: { include: ["**/*.eval.ts"] } };')
    runner = {"type": "vitest", "args": ["--config", "evals.config.mjs"]}
    suites.configure(project, runner, retries=0)

    cases = by_title(project.json("run", "--trials", 1, env=keys, expect=3))

    assert {name: ending(case) for name, case in cases.items()} == {
        "AI_APICallError": "unmeasured",
        "AI_RetryError": "unmeasured",
        "a bad request": "crash",
        "wrong": "runner",
        "streamed": "runner",
        "unseen": "unmeasured",
    }
    assert {cases[name]["failure"]["output"] for name in ("wrong", "streamed")} == {"no idea"}
