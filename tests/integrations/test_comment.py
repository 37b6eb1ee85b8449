import time

import pytest

from evalgate.commands.comment import post_comment
from tests.integrations import samples
from tests.integrations.samples import FORK, HEAD, NEW, OLD, PULL, result
from tests.support.github_server import (
    APP_TOKEN,
    FORK_TOKEN,
    JOB_TOKEN,
    LOGINS,
    PERSONAL_TOKEN,
    GitHub,
    Reply,
    refusal,
)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    seconds = []
    # Not `time.sleep` itself, which other threads use.
    monkeypatch.setattr("evalgate.integrations.github_comment.sleep", seconds.append)
    return seconds


@pytest.fixture
def post(github, in_job):
    """Posts from a pull request's run, and returns the warnings."""
    github.set_pull(PULL, HEAD)

    def run(outcome, key=None, **variables):
        in_job("pull_request", samples.pull_request(outcome.origin.head), **variables)
        warnings = []
        post_comment(outcome, key=key, warn=warnings.append)
        return "\n".join(warnings)

    return run


def bodies(github):
    return [comment["body"] for comment in github.comments(PULL)]


@pytest.mark.parametrize("token", [JOB_TOKEN, APP_TOKEN, PERSONAL_TOKEN])
def test_one_comment_goes_red_and_back_to_green(github, post, token):
    assert post(result(1), token=token) == ""
    [red] = bodies(github)
    assert "broken-0" in red
    assert post(result(0), token=token, run_id=101) == ""
    [green] = bodies(github)
    assert "nothing broke" in green
    assert "broken-0" not in green
    assert f"({github.url}/acme/shop/actions/runs/101)" in green


def test_a_comment_posted_by_an_earlier_release_is_still_found(github, post):
    marker = f"<!-- evalgate key=cdb4ee2aea69cc6a head={OLD} run=5.1 -->"
    github.add_comment(PULL, LOGINS[JOB_TOKEN], f"{marker}\r\nan old report")
    post(result(1))
    [body] = bodies(github)
    assert "broken-0" in body


def test_keys_folders_and_choices_of_suite_each_get_a_comment(github, post):
    for _ in range(2):
        post(result())
        post(result(), key="3.12 --> <b>\n")
        post(result(project="services/search"))
        post(result(flags=["--suite support"]))
    post(result(flags=["--policy strict"]))
    assert len(bodies(github)) == 4
    assert not any("<b>\n" in body for body in bodies(github))


def test_a_slow_older_run_leaves_the_newest_commit_shown(github, post):
    post(result(1, head=OLD), run_id=100)
    github.set_pull(PULL, NEW)
    post(result(0, head=NEW), run_id=102)
    assert "newer run" in post(result(2, head=HEAD), run_id=101)
    [body] = bodies(github)
    assert "nothing broke" in body
    assert "`ccccccc`" in body


@pytest.mark.parametrize(
    ("shown", "late", "present", "replaced"),
    [
        pytest.param((HEAD, 101, 1), (HEAD, 101, 2), HEAD, True, id="a second attempt"),
        pytest.param((HEAD, 101, 2), (HEAD, 101, 1), HEAD, False, id="the first attempt"),
        pytest.param((HEAD, 101, 1), (OLD, 100, 2), HEAD, False, id="an old commit run again"),
        pytest.param((HEAD, 101, 1), (OLD, 100, 1), NEW, False, id="both behind, older"),
        pytest.param((OLD, 100, 1), (HEAD, 101, 1), NEW, True, id="both behind, newer"),
        pytest.param((HEAD, 101, 1), (OLD, 100, 2), OLD, True, id="force-pushed back"),
        pytest.param((HEAD, "", ""), (OLD, "", ""), HEAD, False, id="no run numbers"),
        pytest.param((HEAD, 101, 1), (HEAD, "", ""), HEAD, True, id="posted by hand"),
    ],
)
def test_which_run_is_the_newer(github, post, shown, late, present, replaced):
    github.set_pull(PULL, present)
    for regressions, (head, run_id, attempt) in enumerate([shown, late]):
        post(result(regressions, head=head), run_id=run_id, run_attempt=attempt)
    [body] = bodies(github)
    assert ("broken-0" in body) is replaced


def test_run_numbers_decide_when_the_pull_request_cannot_be_read(github, post):
    post(result(0), run_id=101)
    github.script("GET", refusal(403, "Resource not accessible by integration"), path="/pulls/")
    assert "newer run" in post(result(1, head=OLD), run_id=100)


def test_a_newer_run_that_posts_during_a_wait_is_not_overwritten(github, post, monkeypatch):
    post(result(1, head=OLD), run_id=99)
    github.set_pull(PULL, NEW)
    github.script("PATCH", refusal(429, "Slow down", {"Retry-After": "5"}))
    monkeypatch.setattr(
        "evalgate.integrations.github_comment.sleep",
        lambda _: post(result(0, head=NEW), run_id=101),
    )
    assert "newer run" in post(result(2), run_id=100)
    assert "nothing broke" in bodies(github)[0]


@pytest.mark.parametrize("token", [JOB_TOKEN, APP_TOKEN, PERSONAL_TOKEN])
def test_ours_is_comment_130_and_others_pasted_its_marker_earlier(github, post, token):
    post(result(1), token=token)
    [original] = github.comments(PULL)
    github.remove_comment(original)
    for login in ("outsider", "reviewer[bot]", None):
        github.add_comment(PULL, login, original["body"])
    github.add_comment(PULL, LOGINS[token], f"> {original['body']}")
    github.add_comment(PULL, "outsider", "").pop("body")
    for index in range(124):
        github.add_comment(PULL, "member", f"remark {index}")
    ours = github.add_comment(PULL, LOGINS[token], original["body"])
    others = [dict(comment) for comment in github.comments(PULL)[:129]]

    assert post(result(0), token=token) == ""
    assert github.comments(PULL) == [*others, ours]
    assert "nothing broke" in ours["body"]


def test_two_runs_that_post_at_once_leave_one_comment(github, post):
    post(result(1, head=OLD), run_id=99)
    [rival] = github.comments(PULL)
    github.remove_comment(rival)

    def rival_gets_in_first(usual):
        github.add_comment(PULL, LOGINS[JOB_TOKEN], rival["body"])
        return usual()

    github.script("POST", rival_gets_in_first)
    assert post(result(0)) == ""
    [body] = bodies(github)
    assert "nothing broke" in body


@pytest.mark.parametrize("reply", [None, Reply(502, b"<html>Bad gateway</html>")])
def test_a_post_whose_reply_is_lost_is_not_made_twice(github, post, reply):
    github.script("POST", lambda usual: usual() and reply)
    assert post(result(1)) == ""
    assert len(bodies(github)) == len(github.requests("POST")) == 1


def test_a_comment_deleted_under_us_is_posted_anew(github, post):
    post(result(1))
    github.script("PATCH", lambda usual: github.remove_comment(*github.comments(PULL)) or usual())
    assert post(result(0)) == ""
    [body] = bodies(github)
    assert "nothing broke" in body


def test_a_skipped_check_starts_no_comment_but_clears_a_red_one(github, post):
    skipped = result(result="skipped", reason="nothing watched changed")
    post(skipped)
    assert bodies(github) == []
    post(result(1))
    post(skipped)
    [body] = bodies(github)
    assert "nothing watched changed" in body


@pytest.mark.parametrize("output", ["No returns. " * 100, "返品不可😀" * 200])
def test_2000_regressions_fit(github, post, output):
    assert post(result(2000, output=output)) == ""
    [body] = bodies(github)
    assert len(body) < 65_536
    assert "2000 stable cases regressed" in body
    assert "broken-0" in body


@pytest.mark.parametrize(
    ("reply", "wait"),
    [
        (refusal(429, "Too many requests", {"Retry-After": "7"}), 7),
        (refusal(403, "You have exceeded a secondary rate limit", {"Retry-After": "9"}), 9),
        (refusal(403, "You have exceeded a secondary rate limit"), 60),
        (refusal(429, "Too many requests"), 60),
        (refusal(403, "", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1030"}), 31),
    ],
)
def test_a_rate_limit_is_waited_out(github, post, waits, monkeypatch, reply, wait):
    monkeypatch.setattr(time, "time", lambda: 1000)
    github.script("POST", reply)
    assert post(result(1)) == ""
    assert waits == [wait]
    assert len(bodies(github)) == 1


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (refusal(429, "Too many requests", {"Retry-After": "86400"}), "86400 s"),
        (refusal(403, "You have exceeded a secondary rate limit"), "rate limit"),
        (refusal(503, "Unavailable"), "503"),
        (lambda _: None, "did not answer"),
    ],
)
def test_waiting_is_bounded(github, post, waits, reply, said):
    github.script("GET", reply, times=50)
    assert said in post(result(1))
    assert sum(waits) <= 180
    assert len(github.exchanges) <= 5


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"token": FORK_TOKEN}, "pull-requests: write"),
        ({"token": "ghs_expired000"}, "wrong or has expired"),
        ({"token": ""}, "GITHUB_TOKEN is not set"),
        ({"token": "ghs_first\nghs_second"}, "characters that no token has"),
        ({"repository": "acme/elsewhere"}, "404"),
        ({"repository": "shop"}, "OWNER/NAME"),
        ({"api_url": "127.0.0.1/api/v3"}, "GITHUB_API_URL is not an address"),
    ],
)
def test_a_failure_is_a_warning_with_a_next_step(github, post, waits, variables, said):
    warning = post(result(1), **variables)
    assert warning.startswith("The comment was not posted")
    assert said in warning
    assert "ghs_" not in warning
    assert (bodies(github), waits) == ([], [])


def test_a_fork_is_told_where_the_report_is(github, in_job):
    github.set_pull(PULL, HEAD, FORK)
    in_job("pull_request", samples.pull_request(source=FORK), token=FORK_TOKEN)
    warnings = []
    post_comment(result(1), key=None, warn=warnings.append)
    assert "job summary" in warnings[0]


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", {"message": "hi"}, [{"id": "x"}], [1]])
def test_a_server_that_is_not_the_api_is_named(github, post, body):
    github.script("GET", Reply(200, body))
    assert "Check GITHUB_API_URL" in post(result(1))


def test_a_token_pasted_with_its_line_end_works(github, post):
    assert post(result(1), token=f"{JOB_TOKEN}\n") == ""
    assert len(bodies(github)) == 1


def test_the_token_is_shown_nowhere(github, post):
    post(result(1, output=f"the token is {JOB_TOKEN}"))
    assert "the token is" in bodies(github)[0]
    github.script("GET", refusal(401, f"Bad credentials: {JOB_TOKEN}"))
    warning = post(result(0))
    assert "Bad credentials" in warning
    assert JOB_TOKEN not in warning + bodies(github)[0]


@pytest.mark.parametrize(
    ("status", "header", "form"), [(200, "Link", '<{}>; rel="next"'), (307, "Location", "{}")]
)
def test_the_token_goes_to_no_other_origin(github, post, status, header, form):
    with GitHub() as other:
        github.script("GET", Reply(status, [], {header: form.format(f"{other.url}/comments")}))
        assert "another host" in post(result(1))
        assert other.exchanges == []


def test_a_link_that_is_no_address_is_a_warning(github, post):
    github.script("GET", Reply(200, [], {"Link": '<http://127.0.0.1:port/x>; rel="next"'}))
    assert "not posted" in post(result(1))


def test_a_renamed_repository_is_followed(github, post):
    moved = {"Location": f"{github.api_url}/repositories/77/issues/{PULL}/comments"}
    github.script("GET", refusal(301, "Moved Permanently", moved))
    github.script("POST", refusal(301, "Moved Permanently", moved))
    assert post(result(1)) == ""
    assert len(bodies(github)) == 1


def test_an_api_at_the_root_of_its_host_as_on_github_com(post):
    with GitHub() as public:
        public.set_pull(PULL, HEAD)
        for regressions in (1, 0):
            assert post(result(regressions), api_url=f"{public.url}/", token=APP_TOKEN) == ""
        [body] = bodies(public)
        assert "nothing broke" in body
        assert public.exchanges[0].headers["accept"] == "application/vnd.github+json"
