"""Which evals `init` finds in the shapes that projects have, and what it passes over."""

import pytest

from evalgate.commands.init_existing import Survey
from evalgate.config.loading import parse_config
from evalgate.repo.eval_scripts import script_at
from evalgate.repo.model_use import Code

BOT = """
from openai import OpenAI
client = OpenAI()
def tidy(text): return text.strip()
def lookup(order): return {}
def ask(question): return tidy(client.chat.completions.create(messages=question))
"""
TEST = "from bot import ask\ndef test_it(): assert ask('a')\n"
NODE_BOT = """
import { generateText, type ModelMessage } from 'ai';
export const tidy = (text: string) => text.trim();
const PROMPT = `Be brief.
Always.`;
export async function ask(prompt: string) {
  return tidy((await generateText({ prompt })).text);
}
"""
NODE_TEST = (
    "import { ask } from '../src/bot.js';\ntest('a', async () => {\n  await ask('a');\n});\n"
)
SCRIPT = """
from bot import ask
def grade(answer): return {"passed": "expected" in answer}
def main(): open("results.json", "w").write(grade(ask("a")))
if __name__ == "__main__": main()
"""


@pytest.fixture
def code_of(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return Code(tmp_path, files)

    return write


@pytest.mark.parametrize(
    "bot",
    [
        BOT,
        "\ufeff" + BOT.replace("\n", "\r\n"),
        "import litellm\ndef ask(q): return litellm.completion(q)",
        "def ask(q):\n    from anthropic import Anthropic\n    return Anthropic()",
        "import httpx\nURL = 'http://127.0.0.1/v1/messages'\ndef ask(q): return httpx.post(URL)",
        "from google import genai\nclass Bot:\n    c = genai.Client()\nask = Bot().ask",
        "from langchain_openai import ChatOpenAI\ndef node(s): ChatOpenAI().invoke(s)\n"
        "builder = Graph()\nbuilder.add_node(node)\nask = builder.compile()",
        "from inner.llm import *",
        "import inner.llm as llm\ndef ask(q): return llm.ask(q)",
    ],
)
def test_a_test_is_followed_through_the_application_to_the_model(code_of, bot):
    files = {"src/bot.py": bot, "src/inner/llm.py": BOT, "tests/test_response.py": TEST}
    [suite] = Survey(code_of(files)).suites
    assert suite.runner == {"type": "pytest", "args": ["tests"]}


@pytest.mark.parametrize(
    ("test", "conftest", "why"),
    [
        ("from bot import tidy\ndef test_it(): ask = tidy('a')", "", "no call"),
        ("from openai import RateLimitError\ndef test_it(): RateLimitError", "", "no call"),
        ("def test_it(:", "", "no call"),
        (TEST.replace("def", "@patch('bot.client')\ndef"), "", "mocked"),
        (TEST.replace("def", "@patch('openai.OpenAI')\ndef"), "", "mocked"),
        (TEST.replace("'a'", "FakeClient()"), "", "mocked"),
        (TEST.replace("'a'", "llm=lambda _: 'b'"), "", "mocked"),
        (TEST.replace("it()", "it(off)"), "def off(m): m.setattr(bot, 'client', 1)", "mocked"),
        (TEST, "@fixture(autouse=True)\ndef off(m): m.setattr('bot.client.chat', 1)", "mocked"),
        (TEST, "def off(m): m.setattr(bot, 'client', 1)", None),
        (TEST.replace("def", "@patch('bot.lookup')\ndef"), "", None),
        (TEST + "@patch('bot.client')\ndef test_other(): ask('b')", "", None),
        ("def test_it(said): pass", "import bot\ndef said(): return bot.ask('a')", None),
        ("from deepeval import assert_test\ndef test_it(): assert_test()", "", None),
    ],
)
def test_only_tests_that_call_the_real_model_are_evals(code_of, test, conftest, why):
    found = Survey(code_of({"bot.py": BOT, "t/test_bot.py": test, "t/conftest.py": conftest}))
    assert bool(found.suites) == (why is None)
    assert [why in reason for reason in found.passed_over] == [True] * bool(why)


PYTHON = {"bot.py": BOT}
NODE = {"src/bot.ts": NODE_BOT}


@pytest.mark.parametrize(
    ("files", "runners"),
    [
        (
            PYTHON
            | {
                "evals/run_evals.py": SCRIPT,
                "evals/generate_cases.py": SCRIPT,
                "tests/test_run_evals.py": "from evals.run_evals import main\ndef test_a(): main()",
            },
            [["command", "-m", "evals.run_evals"]],
        ),
        (
            PYTHON | {"quality.py": SCRIPT, "cli.py": "import bot\nprint(bot.ask(1))"},
            [["command", "quality.py"]],
        ),
        (
            PYTHON
            | {
                "t/test_a.py": TEST.replace("def", "@pytest.mark.llm\ndef"),
                "t/test_b.py": "def test_b(): pass",
                "pytest.ini": 'addopts = -m "not llm and not gpu"',
                "conftest.py": "def add(p): p.addoption('--run-live', action='store_true')",
            },
            [["pytest", "t/test_a.py", "-m", "llm", "--run-live"]],
        ),
        (
            PYTHON
            | {
                "evals/harness.py": SCRIPT.replace('open("results.json", "w").write', "print"),
                "evals/test_all.py": "from harness import main\ndef test_a(): main()",
            },
            [["pytest", "evals"]],
        ),
        (PYTHON | {"evals/eval_bot.py": TEST}, [["pytest", "evals/eval_bot.py"]]),
        ({"tests/evals/test_service.py": "def test_a(): pass"}, [["pytest", "tests/evals"]]),
        ({"tests/test_eval_parser.py": "def test_a(): pass"}, []),
        (NODE | {"t/a.test.ts": NODE_TEST}, [["vitest", "t"]]),
        (NODE | {"t/a.test.ts": NODE_TEST.replace("../src/bot.js", "@/bot")}, [["vitest", "t"]]),
        (NODE | {"t/a.test.ts": NODE_TEST.replace("ask", "tidy")}, []),
        (NODE | {"t/a.test.ts": "vi.mock('ai');\n" + NODE_TEST}, []),
        (NODE | {"t/a.test.ts": "jest.mock('../src/bot');\n" + NODE_TEST}, []),
        (NODE | {"t/a.test.ts": NODE_TEST, "__mocks__/ai.js": ""}, []),
        (NODE | {"t/a.test.ts": "vi.mock('../src/db');\n" + NODE_TEST}, [["vitest", "t"]]),
        (
            NODE
            | {
                "t/a.live.test.ts": NODE_TEST,
                "vitest.paid.config.ts": "include: ['**/*.live.test.ts'],",
            },
            [["vitest", "--config", "vitest.paid.config.ts"]],
        ),
        (
            {
                "package.json": '{"devDependencies": {"jest": "30"}}',
                "bot.js": "const AI = require('openai');\nasync function ask() { new AI(); }\n"
                "module.exports = { ask };",
                "bot.test.js": "const { ask } = require('./bot');\nit('a', () => ask());",
            },
            [["jest", "bot.test.js"]],
        ),
        (
            NODE
            | {
                "package.json": '{"scripts": {"eval": "tsx --env-file=.env evals/run.ts"}}',
                "evals/run.ts": "import { ask } from '../src/bot';\nasync function main() {\n"
                "  writeFileSync('out.json', { passed: await ask() });\n}\nmain();",
            },
            [["command", "evals/run.ts"]],
        ),
        ({"a/promptfooconfig.yaml": "", "b/promptfooconfig.js": ""}, [["promptfoo"]] * 2),
    ],
)
def test_each_shape_gets_its_runner(code_of, files, runners):
    tables = "\n".join(Survey(code_of(files)).tables())
    suites = parse_config(tables.encode(), "evalgate.toml").suites.values() if tables else ()
    found = [suite.runner.model_dump() for suite in suites]
    assert [
        [each["type"], *each.get("args", each.get("argv", [])[1:])] for each in found
    ] == runners


def test_a_package_with_its_own_dependencies_is_set_up_from_its_folder(code_of):
    files = {"api/bot.py": BOT, "api/test_bot.py": TEST, "api/pyproject.toml": "dependencies = []"}
    found = Survey(code_of(files))
    assert (found.suites, found.packages) == ([], {"api"})


@pytest.mark.parametrize(
    ("text", "results", "arguments"),
    [
        (
            "p.add_argument('-o', '--output', default='out/r.json')\nopen(args.output, 'w')",
            "out/r.json",
            [],
        ),
        (
            "p.add_argument('--output', required=True)\nPath(args.output).write_text(t)",
            "evalgate-results.json",
            ["--output", "evalgate-results.json"],
        ),
        (
            "p.add_argument('--out')\nout = args.out or f'runs/{now:%H}.json'\nopen(out, mode='w')",
            "runs/*.json",
            [],
        ),
        (
            "p.add_argument('--out')\nopen(Path(args.out) if args.out else 'r.json', 'w')",
            "r.json",
            [],
        ),
        (
            "p.add_argument('--out-dir', default='runs')\nopen(f'{args.out_dir}/r_{t}.json', 'w')",
            "runs/r_*.json",
            [],
        ),
        (
            "HERE = Path(__file__).resolve().parent\n(HERE / f'out/run-{a}-{b}.json').open('w')",
            "evals/out/run-*.json",
            [],
        ),
        ("ROOT = Path(__file__).parents[1]\nframe.to_csv(ROOT / 'scores.csv')", "scores.csv", []),
        (
            "open(os.path.join(os.path.dirname(__file__), 'r-%s.jsonl' % t), 'a')",
            "evals/r-*.jsonl",
            [],
        ),
        ("def save(rows, to): open(to, 'w')\nsave(r, os.getenv('OUT', 'r.json'))", "r.json", []),
        (
            "def at(): return Path('runs') / t.strftime('%Y%m')\nopen(at() / 'r.json', 'w')",
            "runs/*/r.json",
            [],
        ),
        (
            "@click.option('--report', default='r.json')\ndef main(report): open(report, 'w')",
            "r.json",
            [],
        ),
        ("def main(out: Path = typer.Option('r.json')): out.write_text(t)", "r.json", []),
        (
            "open('summary.json', 'w')\nopen('report.md', 'w')\nopen('rows.csv', 'w')",
            "rows.csv",
            [],
        ),
        ("p.add_argument('--live', action='store_true')", None, ["--live"]),
        ("open('cases.json')\nprint(1)", None, []),
        ("open(f'{name}.json', 'w')", None, []),
        (
            '"""python evals/run.py --data a.csv\n"""\np.add_argument("--data", required=True)',
            None,
            ["--data", "a.csv"],
        ),
    ],
)
def test_what_a_python_script_writes(code_of, text, results, arguments):
    script = script_at(code_of({"evals/run.py": text}), "evals/run.py")
    assert (script.results, script.argv[2:], script.lacks) == (results, arguments, [])


@pytest.mark.parametrize(
    ("text", "results"),
    [
        (
            "fs.writeFileSync(path.join(__dirname, 'out', `r-${Date.now()}.json`), t)",
            "evals/out/r-*.json",
        ),
        ("const out = process.argv[2] ?? 'r.json';\nawait writeFile(out, t);", "r.json"),
        ("writeFileSync(new URL('./r.json', import.meta.url), t)", "evals/r.json"),
        (
            "const dir = 'runs'\nwriteFileSync(`${dir}/${t.replace(/:/g, '-')}.json`, t)",
            "runs/*.json",
        ),
    ],
)
def test_what_a_node_script_writes(code_of, text, results):
    assert script_at(code_of({"evals/run.mjs": text}), "evals/run.mjs").results == results
