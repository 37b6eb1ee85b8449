"""`reuse`: N stored answers for N trials, and fresh evidence for every block."""

import itertools
import json
import time

import pytest

from tests.calls.proxied import BOT, FORMS, answers_in
from tests.support.applications import eventually
from tests.support.model_server import Raw, completion
from tests.support.sdk_models import CALL_COST, said

REUSE = 'reuse = "7d"\ncontrol = true'
PROXIED = f"proxy = true\n{REUSE}"
TEN = "abcdefghij"


def asked(model):
    return sorted(request.user for request in model.requests)


def steps_of(project):
    """Of the newest run's real trials."""
    newest = max(project.root.glob(".git/evalgate/runs/*/*/*"), key=lambda folder: folder.name)
    trials = map(json.loads, (newest / "trials.jsonl").read_text().splitlines())
    return [trial.get("step", "screen") for trial in trials if not trial.get("reused")]


def age(project, days):
    for file in project.root.glob(".git/evalgate/answers/*/*"):
        moment, _, rest = file.name.partition("-")
        file.rename(file.with_name(f"{int(moment) - days * 86_400 * 10**9}-{rest}"))


def test_the_nth_request_gets_the_nth_answer_and_then_real_ones(scripted):
    scripted.set_up({"a": "PFFPP"}, settings=f"{REUSE}\nconcurrency = 1")
    scripted.evalgate("run", expect=0)
    scripted.drift["a"] = "P"

    def run(trials):
        scripted.model.forget()
        ran = scripted.json("run", "--trials", trials, expect=0)
        assert ran.suite["calls"] == len(scripted.model.requests)
        return ran.cases["a"]["candidate"]["passes"], ran.suite["calls"]

    assert [run(2), run(5), run(7), run(7)] == [(1, 0), (3, 0), (5, 2), (5, 0)]


def test_an_unchanged_check_pays_for_five_trials_and_says_what_it_saved(scripted):
    scripted.recorded(TEN, settings=REUSE, target="price = { input = 1000, output = 2000 }")
    age(scripted, 3)
    assert scripted.json("check", "--dry-run").json["usual"]["calls"] == 5
    assert scripted.json("check", "--dry-run", "--fresh").json["usual"]["calls"] == 50
    ran = scripted.json("check", expect=0)

    assert len(set(asked(scripted.model))) == ran.suite["calls"] == 5
    assert ran.suite["summary"]["total_usage"]["cost"] == pytest.approx(5 * CALL_COST)
    assert ran.suite["summary"]["spend"]["latency"] is None
    for format in ("text", "markdown", "html"):
        report = " ".join(scripted.evalgate("check", "--format", format).stdout.split())
        assert "reused 50 stored answers, up to 4 days old, which saved" in report
        assert "1.00" in report


def test_only_an_altered_request_is_paid_for(scripted):
    scripted.recorded(TEN, settings=REUSE)
    scripted.edit("cases.jsonl", '"input": "a"', '"input": "a, reworded"')
    assert scripted.json("run", "--dry-run").json["usual"]["calls"] == 5
    scripted.evalgate("run", expect=0)
    assert asked(scripted.model) == ["a, reworded"] * 5


@pytest.mark.parametrize(
    ("words", "env", "days"),
    [
        (["check", "--fresh"], {}, 0),
        (["baseline"], {}, 0),
        (["run"], {"GITHUB_EVENT_NAME": "schedule"}, 0),
        (["run"], {"CI_PIPELINE_SOURCE": "schedule"}, 0),
        (["check"], {}, 8),
    ],
)
def test_what_makes_real_calls_only_and_leaves_its_own_answers(scripted, words, env, days):
    scripted.recorded("ab", settings=REUSE)
    age(scripted, days)
    scripted.model.answer = lambda request: "right, and newer"
    scripted.evalgate(*words, env=env, expect=0)
    assert len(scripted.model.requests) == 10
    ran = scripted.json("run", expect=0)
    assert (ran.suite["calls"], ran.cases["a"]["passing_output"]) == (0, "right, and newer")


def test_a_broken_prompt_is_confirmed_by_fresh_pairs_each_time(scripted):
    scripted.recorded(TEN, settings=REUSE)
    scripted.change(a="F")
    for _ in range(2):
        scripted.model.forget()
        ran = scripted.json("check", expect=1)
        pairs = ran.cases["a"]["confirmation"]
        assert asked(scripted.model).count("a") >= 2 * pairs["control"]["trials"] >= 10
    assert ran.cases["a"]["reused"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_broken_code_is_caught_though_every_request_is_the_same(app, form):
    app.recorded(PROXIED, form=form)
    app.edit("bot.py", "ask(text)", 'ask(text)[: 1 if text == "b" else 9]')
    ran = app.json("check", expect=1)
    assert (ran.verdicts["b"], ran.cases["b"]["reused"]) == ("regressed", 5)
    assert asked(app.model).count("b") >= 10


@pytest.mark.slow
@pytest.mark.parametrize("form", ["python", "service", "runner"])
def test_a_failure_that_the_base_shares_on_the_same_answers_needs_no_pairs(app, form):
    app.recorded(PROXIED, form=form, ids="abcdef")
    app.model.answer = lambda request: said(
        request, "wrong" if request.user == "b" and request.repeat % 2 == 0 else "right"
    )
    app.evalgate("run", "--fresh", expect=0)
    app.evalgate("check", expect=0)
    app.model.forget()
    ran = app.json("check", expect=0)

    assert (ran.verdicts["b"], ran.cases["b"]["confirmation"]["unaltered"]) == ("flaky", True)
    assert steps_of(app) == ["spot"] * 5
    assert len(app.model.requests) == 5


def test_a_checkout_that_lacks_what_the_change_drops_excuses_nothing(app):
    app.write(".gitignore", "index\n")
    app.write("index", "!")
    bot = BOT.replace("ask(text)", 'ask(text + "!" * os.path.exists("index"))') + "import os\n"
    app.model.answer = lambda request: said(request, "right" if "!" in request.user else "wrong")
    app.recorded(PROXIED, bot=bot)
    app.edit("bot.py", '"!" *', '"!" * (text != "b") *')
    assert app.json("check", expect=1).verdicts["b"] == "regressed"


@pytest.mark.slow
def test_drift_in_stored_answers_warns_and_is_drawn_again_before_it_blocks(scripted):
    scripted.recorded(TEN, settings=REUSE)
    scripted.drift["a"] = "F"
    scripted.evalgate("run", "--fresh", expect=0)
    assert scripted.json("check", expect=0).verdicts["a"] == "drifted"
    scripted.drift.clear()
    assert scripted.json("check", "--fail-on", "drifted", expect=0).verdicts["a"] == "unchanged"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        (REUSE, ["--policy", "strict"]),
        (REUSE, ["--min-pass-rate", 0.95]),
        ('reuse = "7d"\ncontrol = false', []),
    ],
)
def test_stored_failures_never_block_and_fresh_ones_do(scripted, settings, flags):
    scripted.recorded(TEN, settings=settings)
    scripted.drift["a"] = "F"
    scripted.evalgate("run", "--fresh", "--trials", 40, expect=0)
    scripted.evalgate("check", *flags, expect=1)

    scripted.evalgate("run", "--fresh", "--trials", 40, expect=0)
    scripted.drift.clear()
    scripted.evalgate("check", *flags, expect=0)


def test_reuse_stops_when_fresh_trials_are_worse(scripted):
    scripted.recorded(TEN, settings='reuse = "7d"\ncontrol = false')
    scripted.drift.update(dict.fromkeys(TEN, "F"))
    ran = scripted.json("check", expect=1)
    assert "passed 0 of 5 fresh" in ran.suite["reuse"]["stopped"]
    assert (ran.suite["reuse"]["answers"], ran.suite["summary"]["pass_rate"]) == (0, 0)


def test_reuse_stops_once_when_another_model_is_served(scripted):
    scripted.recorded(TEN, settings=REUSE)
    scripted.model.answer = lambda request: completion({"content": "right"}, model="newer")
    ran = scripted.json("check", expect=0)
    assert "`newer` is served now" in ran.suite["reuse"]["stopped"]
    assert (ran.suite["calls"], ran.suite["models"]) == (55, ["newer"])
    assert scripted.json("check", expect=0).suite["calls"] == 5


def test_stored_answers_do_not_pass_while_the_provider_is_down(scripted):
    scripted.recorded("abc", settings=f"{REUSE}\nretries = 0")
    scripted.drift.update(dict.fromkeys("abc", "E"))
    scripted.evalgate("check", expect=3)


def test_quick_reuses_a_case_only_with_all_its_answers_and_then_uses_them_all(scripted):
    scripted.recorded("ab", settings=REUSE)
    scripted.evalgate("run", "--fresh", "--case", "a", "--trials", 4, expect=0)
    ran = scripted.json("check", "--quick", expect=0)
    found = {
        name: (case["candidate"]["trials"], case["reused"]) for name, case in ran.cases.items()
    }
    assert found == {"a": (1, 0), "b": (5, 5)}


def test_cases_that_fail_on_stored_answers_too_are_tried_afresh_only_once(scripted):
    scripted.recorded({"a": "F", "b": "F"}, settings=REUSE)

    assert scripted.json("check", expect=0).suite["calls"] == 2


def test_answers_from_a_bad_hour_are_given_up_before_any_case_is_confirmed(scripted):
    scripted.recorded(TEN, settings=REUSE)
    scripted.drift = dict.fromkeys(TEN, "F")
    scripted.evalgate("run", "--fresh")
    scripted.drift = {}

    ran = scripted.json("check", expect=0)

    assert "passed 0 of 25" in ran.suite["reuse"]["stopped"]
    assert ran.suite["calls"] == 5 + 50 and not ran.json["warnings"]


def test_a_judges_unreadable_replies_are_not_kept(app):
    judged = 'checks = [{ type = "judge", rubric = "Is it polite?" }]'
    judge = f'judge = {{ type = "openai", model = "j", base_url = "{app.model.url}" }}'
    bot = "def answer(text):\n    return 'right'\n"
    app.set_up(f'reuse = "1d"\n{judged}\n{judge}', bot=bot, ids="a")
    app.model.answer = lambda request: said(request, "Hmm.")
    app.evalgate("run", expect=3)

    app.model.answer = lambda request: said(request, '{"reason": "It is.", "verdict": "PASS"}')
    assert app.json("run", expect=0).cases["a"]["candidate"]["passes"] == 5


def test_a_judges_answers_are_reused(app):
    verdict = json.dumps({"reason": "It is.", "verdict": "PASS"})
    app.model.answer = lambda request: said(request, verdict)
    judged = 'checks = [{ type = "judge", rubric = "Is it polite?" }]'
    judge = f'judge = {{ type = "openai", model = "j", base_url = "{app.model.url}" }}'
    app.set_up(f'reuse = "1d"\n{judged}\n{judge}', bot="def answer(text):\n    return 'right'\n")
    app.evalgate("run", expect=0)
    ran = app.json("run", expect=0)
    assert len(app.model.requests) == ran.suite["reuse"]["answers"] == 15
    assert "add `proxy = true`" in ran.suite["notes"][-1]
    # The application itself ran for real.
    assert [each["name"] for each in ran.suite["metrics"] if each["now"] is not None] == ["latency"]


def test_errors_keys_and_secrets_are_not_stored_and_a_new_key_keeps_the_rest(app):
    key = "sk-openai-key-for-tests"
    app.model.answer = lambda request: said(request, key if request.user == "a" else "right")
    app.set_up(PROXIED, client="openai-streamed", ids="ab")
    app.evalgate("run", "--concurrency", 1, expect=0)
    assert len(answers_in(app)) == 5

    app.model.forget()
    app.evalgate("run", "--concurrency", 1, env={"OPENAI_API_KEY": "sk-a-newer-key"}, expect=0)
    assert asked(app.model) == ["a"] * 5


def test_an_error_is_not_stored(scripted):
    scripted.set_up({"a": "EP"}, settings=f"{REUSE}\nconcurrency = 1")
    scripted.evalgate("run", expect=0)
    assert (len(scripted.model.requests), len(answers_in(scripted))) == (10, 5)


def test_a_success_that_is_a_fault_is_unmeasured_and_is_not_replayed(scripted):
    scripted.set_up("a", settings=f"{REUSE}\nretries = 0")
    scripted.model.answer = lambda _: completion({"content": "ri"}, "insufficient_system_resource")
    scripted.evalgate("run", expect=3)
    assert answers_in(scripted) == []


def test_a_trial_is_made_afresh_when_the_provider_has_lost_a_stored_answers_id(app):
    known, numbers = set(), itertools.count()

    def answer(request):
        if (earlier := request.user.partition(" ")[2].rstrip("!")) and earlier not in known:
            return Raw(400, {"error": {"message": f"Previous response {earlier} not found."}})
        known.add(name := f"resp_{next(numbers)}")
        return completion({"content": "right" if earlier else name}, id=name)

    app.model.answer = answer
    app.set_up(PROXIED, bot=BOT.replace("ask(text)", 'ask("after " + ask(text))'), ids="a")
    app.evalgate("run", expect=0)
    known.clear()
    app.edit("bot.py", "ask(text))", 'ask(text) + "!")')

    ran = app.json("run", expect=0)
    assert (ran.suite["summary"]["pass_rate"], ran.suite["calls"]) == (1, 5 * 3)
    again = app.json("run", expect=0)
    assert (again.suite["summary"]["pass_rate"], again.suite["calls"]) == (1, 0)


@pytest.mark.parametrize("settings", [PROXIED, "proxy = true"])
def test_a_stream_that_the_application_drops_is_stored_or_the_report_says_so(app, settings):
    def slowly(request):
        def write(handler):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            for event in said(request, "right" * 9).body.splitlines(keepends=True):
                handler.wfile.write(event)
                time.sleep(0.02)

        return write

    app.model.answer = slowly
    app.set_up(f"{settings}\ntrials = 1", ids="a")
    app.edit("client.py", '"model": "m",', '"stream": True, "stream_options": {},')
    app.edit(
        "client.py", "return json.load(", "return connection.getresponse().read(1) and 'right' #"
    )
    first = app.json("run", expect=0)

    if "reuse" in settings:
        assert (first.suite["notes"], app.json("run", expect=0).suite["calls"]) == ([], 0)
    else:
        assert "the application stopped reading the stream" in first.suite["notes"][0]


def test_a_damaged_entry_is_a_miss(scripted):
    scripted.recorded("a", settings=REUSE)
    cut, emptied, garbled, half_written, _ = answers_in(scripted)
    cut.write_bytes(cut.read_bytes()[:-9])
    emptied.write_bytes(b"")
    garbled.write_text("{}")
    half_written.rename(f"{half_written}.tmp")
    ran = scripted.json("run", expect=0)
    assert (ran.suite["calls"], ran.suite["summary"]["pass_rate"]) == (4, 1)


def test_a_store_that_cannot_be_written_costs_money_and_no_verdict(scripted, tmp_path):
    (tmp_path / "file").touch()
    env = {"EVALGATE_ANSWERS": str(tmp_path / "file" / "answers")}
    scripted.recorded("ab", settings=REUSE)
    assert "could not be stored" in scripted.json("check", env=env, expect=0).suite["notes"][-1]
    scripted.change(a="F")
    scripted.evalgate("check", env=env, expect=1)


@pytest.mark.slow
def test_a_killed_run_and_two_at_once_lose_no_answer_and_resuming_counts_none_twice(scripted):
    scripted.set_up("a", settings=f"{REUSE}\nconcurrency = 1")
    numbered = lambda request: f"right {len(scripted.model.requests)}"  # noqa: E731

    def hangs_at_the_third(request):
        return numbered(request) if request.repeat < 2 else time.sleep(3) or "late"

    scripted.model.answer = hangs_at_the_third
    with scripted.start("run") as killed:
        eventually(lambda: len(scripted.model.requests) == 3)
        killed.kill()
    assert len(answers_in(scripted)) == 2
    scripted.model.answer = numbered
    scripted.evalgate("run", "--resume", expect=0)
    assert len({trial["reply"]["output"] for trial in scripted.stored_trials()}) == 5

    scripted.model.forget()
    with scripted.start("run", "--trials", 20) as one, scripted.start("run", "--trials", 20) as two:
        one.communicate(), two.communicate()
    assert (one.returncode, two.returncode) == (0, 0)
    assert len(answers_in(scripted)) == 5 + len(scripted.model.requests)


def test_shards_reuse_and_the_job_that_joins_them_tries_five_afresh(scripted, tmp_path):
    scripted.recorded(TEN, settings=REUSE)
    files = [tmp_path / f"{index}.json" for index in (1, 2)]
    for index, file in enumerate(files, 1):
        scripted.evalgate("run", "--shard", f"{index}/2", "--output", file, expect=0)
    ran = scripted.json("check", "--from", *files, expect=0)
    assert (ran.suite["calls"], ran.suite["reuse"]["answers"]) == (5, 50)


def test_replays_stay_out_of_history_baselines_and_bisection(scripted):
    base = scripted.recorded("a", settings=REUSE)
    scripted.evalgate("run", "--fresh", expect=0)
    scripted.commit("Change nothing")
    scripted.evalgate("run", expect=0)
    points = scripted.json("history").suite["points"]
    assert [point["pass_rate"] for point in points][-2:] == [1, None]
    assert "real calls only" in scripted.evalgate("baseline", "--from", "HEAD", expect=2).stderr

    scripted.change(a="F")
    scripted.evalgate("run", expect=0)
    scripted.model.forget()
    found = scripted.json("bisect", "a", "--good", base)
    assert found.json["calls"] == len(scripted.model.requests) > 0
    assert not any(t.get("reused") for t in scripted.stored_trials() if t["status"] == "fail")


@pytest.mark.slow
def test_a_timestamp_misses_and_the_report_and_doctor_say_so(app):
    app.recorded(PROXIED)
    assert "made the same requests" in app.evalgate("doctor").stdout
    assert app.json("run", "--dry-run").json["usual"]["calls"] == 0

    app.write("bot.py", BOT.replace("ask(text)", "ask(text + time.ctime())") + "import time\n")
    assert app.json("run", "--dry-run").json["usual"]["calls"] == 15
    assert "nearly all will miss" in " ".join(app.evalgate("doctor").stdout.split())
    app.edit("bot.py", "ctime()", "time_ns().__str__()")
    app.evalgate("run", expect=0)
    ran = app.json("run", expect=0)
    assert (ran.suite["calls"], ran.suite["reuse"]["requests_vary"]) == (15, True)


def test_prune_deletes_old_answers(scripted):
    scripted.recorded("ab", settings=REUSE)
    age(scripted, 3)
    scripted.evalgate("run", "--trials", 6, expect=0)
    assert "10 stored answers" in scripted.evalgate("prune", "--older-than", 2, "--dry-run").stdout
    assert len(answers_in(scripted)) == 12
    scripted.evalgate("prune", "--older-than", 2, expect=0)
    assert len(answers_in(scripted)) == 2


def test_a_limit_on_latency_is_measured_on_fresh_pairs(scripted):
    scripted.recorded(TEN, settings=REUSE + '\nmetrics.latency.max_rise = "900%"')
    ran = scripted.json("check", expect=0)
    [latency] = [metric for metric in ran.suite["metrics"] if metric["name"] == "latency"]
    assert (latency["verdict"], ran.suite["reuse"]["answers"]) == ("within", 50)
