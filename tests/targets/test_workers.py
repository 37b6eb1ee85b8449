"""Workers that serve many trials at once, and the time that starting one takes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import evalgate
from evalgate.environments.workers import WorkerPool
from evalgate.errors import UserCodeCrash
from evalgate.records.cases import Case
from evalgate.targets.conversation import Conversation

MEETS = {
    "sync": "import os, threading\nall_here = threading.Barrier(3)\n"
    "def answer(text):\n    all_here.wait()\n    return f'{text} {os.getpid()}'\n",
    "async": "import asyncio, os\nall_here = asyncio.Barrier(3)\n"
    "async def answer(text):\n    await all_here.wait()\n    return f'{text} {os.getpid()}'\n",
}
# The first call waits until the second has gone wrong in the same process.
NEIGHBOURS = """
import asyncio, os, pathlib, sys, time

async def until(name):
    while not pathlib.Path(name).exists():
        await asyncio.sleep(0.01)

async def answer(line):
    if line == "innocent":
        pathlib.Path("started").touch()
        await until("gone-wrong")
        return "fine"
    await until("started")
    pathlib.Path("gone-wrong").touch()
    await eval(line)
"""


def asking(threads, bot, text, seconds=60):
    return threads.submit(bot.reply, Conversation(Case(id="a", input=text)), seconds)


@pytest.mark.parametrize("kind", MEETS)
def test_two_processes_serve_six_trials_at_once(function, kind):
    bot = function(MEETS[kind], processes=2)
    with ThreadPoolExecutor(6) as threads:
        calls = [asking(threads, bot, text) for text in "abcdef"]
    texts, processes = zip(*(call.result().output.split() for call in calls), strict=True)
    assert (texts, len(set(processes))) == (tuple("abcdef"), 2)


@pytest.mark.parametrize(
    ("line", "seconds", "cause"),
    [
        ("sys.exit(3)", 60, "SystemExit"),
        ("os._exit(7)", 60, "exited with 7"),
        ("asyncio.sleep(600)", 0.5, "did not return"),
        ("time.sleep(600)", 0.5, "did not return"),
    ],
)
def test_a_trial_that_goes_wrong_takes_no_neighbour_with_it(function, line, seconds, cause):
    bot = function(NEIGHBOURS, processes=1)
    with ThreadPoolExecutor(2) as threads:
        innocent, guilty = asking(threads, bot, "innocent"), asking(threads, bot, line, seconds)
        with pytest.raises(UserCodeCrash, match=cause):
            guilty.result()
        assert innocent.result().output == "fine"
        assert asking(threads, bot, "innocent").result().output == "fine"


@pytest.mark.slow
def test_a_slow_import_is_no_part_of_the_trials_timeout(project, model):
    model.answer = lambda _: "PASS"
    # Only the worker that starts during the trials is slow.
    project.write(
        "bot.py",
        "import pathlib, time\nfirst = not pathlib.Path('loaded').exists()\n"
        "pathlib.Path('loaded').touch()\ntime.sleep(0 if first else 2.5)\n"
        "def answer(text):\n    time.sleep(0.3)\n    return text\n",
    )
    project.write(".gitignore", "loaded\n")
    project.write_cases([{"id": "a", "input": "Hi"}])
    project.write(
        "evalgate.toml",
        '[suites.s]\ndataset = "cases.jsonl"\ntrials = 2\ntimeout = 2\n'
        'checks = [{ type = "judge", rubric = "Is it polite?" }]\n'
        'target = { type = "python", function = "bot:answer" }\n'
        f'judge = {{ type = "openai", model = "m", base_url = "{model.url}" }}\n',
    )
    project.commit()
    assert project.json("run", expect=0).cases["a"]["candidate"]["passes"] == 2


def test_a_worker_that_lies_in_the_users_tree_is_not_taken_for_their_code(tmp_path):
    package, strays = Path(evalgate.__file__).parent, tmp_path / "strays"
    (tmp_path / "bot.py").write_text("answer = str")
    (tmp_path / "real-tree").write_text(str(package.parent))
    guarded = {
        "PYTHONPATH": str(package / "environments" / "guard"),
        "EVALGATE_CHECKOUT": str(tmp_path / "tree"),
    }
    with closing(WorkerPool([sys.executable], tmp_path, guarded)) as pool:
        assert pool.call("bot:answer", [7], 60) == "7"
    assert strays.read_text() == ""
