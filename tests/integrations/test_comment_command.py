import json

import pytest

from evalgate.commands.comment import MAX_RESULT_BYTES
from tests.integrations import samples
from tests.integrations.samples import FORK, HEAD, NEW, OLD, PULL, result
from tests.support.github_server import FORK_TOKEN, REPOSITORY
from tests.support.project import Project


@pytest.fixture
def comment(github, tmp_path):
    """Runs `evalgate comment` on a result, on bytes, or on whatever result.json is already."""
    github.set_pull(PULL, HEAD, FORK)

    def run(content, *flags):
        if content is not None:
            data = content if isinstance(content, bytes) else content.model_dump_json().encode()
            (tmp_path / "result.json").write_bytes(data)
        done = Project(tmp_path).evalgate("comment", "result.json", *flags)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_a_saved_result_is_posted_from_any_ci_system(github, comment):
    assert comment(result(1, head=None), "--pr", str(PULL)).code == 0
    assert comment(result(0, head=None), "--pr", str(PULL), "--key", "nightly").code == 0
    red, green = github.comments(PULL)
    assert "broken-0" in red["body"]
    assert "nothing broke" in green["body"]


def test_the_result_names_its_pull_request_while_that_is_at_the_same_commit(github, comment):
    assert "--pr" in comment(result(1, head=OLD)).stderr
    assert github.comments(PULL) == []
    assert comment(result(1)).code == 0
    assert len(github.comments(PULL)) == 1


def test_with_no_pull_request_it_asks_for_one(comment):
    done = comment(result(1, head=None))
    assert done.code == 2
    assert "--pr N" in done.stderr


def test_on_a_push_there_is_nothing_to_post_to(github, comment, in_job):
    in_job("push", samples.push(OLD, NEW))
    done = comment(result(1, head=None))
    assert (done.code, github.exchanges) == (0, [])
    assert "no pull request" in done.stderr


def test_a_refusal_is_only_a_warning(comment, in_job):
    in_job("pull_request", samples.pull_request(source=FORK), token=FORK_TOKEN)
    done = comment(result(1))
    assert done.code == 0
    assert "403" in done.stderr


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "No such file"),
        (b"", "not JSON"),
        (b"## evalgate: pass", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"result": "pass"}', "no `format`"),
        (b'{"format": 99}', "Upgrade"),
        (b'{"format": 1, "result": "splendid", "reason": ""}', "result: should be"),
    ],
    ids=["missing", "empty", "markdown", "deep", "foreign", "newer", "invalid"],
)
def test_a_file_that_is_no_result_is_refused(github, comment, content, said):
    done = comment(content, "--pr", str(PULL))
    assert (done.code, github.exchanges) == (2, [])
    assert "result.json" in done.stderr
    assert said in done.stderr


def test_an_oversized_file_is_refused(comment, tmp_path):
    with (tmp_path / "result.json").open("wb") as file:
        file.truncate(MAX_RESULT_BYTES + 1)
    done = comment(None)
    assert done.code == 2
    assert "over 128 MiB" in done.stderr


def test_a_byte_order_mark_makes_no_difference(github, comment):
    assert comment(b"\xef\xbb\xbf" + result(1).model_dump_json().encode()).code == 0
    assert "broken-0" in github.comments(PULL)[0]["body"]


def test_a_forks_result_is_rendered_again_as_text(github, comment, in_job):
    import cmarkgfm

    in_job("workflow_run", samples.workflow_run())
    text = "</details><!-- | ```\n![](http://127.0.0.1/x.png) [go](http://127.0.0.1/x) \ud800"
    document = result(1).model_dump(mode="json") | {"reason": text, "markdown": "<h1>Ship</h1>"}
    document["suites"][0]["cases"][0]["failure"]["output"] = text
    assert comment(json.dumps(document).encode()).code == 0
    [posted] = github.comments(PULL)
    unsafe = cmarkgfm.Options.CMARK_OPT_UNSAFE
    html = cmarkgfm.github_flavored_markdown_to_html(posted["body"], unsafe)
    assert "x.png" in html
    assert not any(live in html for live in ("<img", 'href="http://127.0.0.1/x', "<h1>Ship"))
    assert "which its author controls</sub>" in html


@pytest.mark.parametrize(
    ("pull", "claimed_head", "exit_code", "said"),
    [
        pytest.param((NEW, REPOSITORY), HEAD, 2, "another repository", id="someone else's"),
        pytest.param((NEW, FORK), NEW, 2, "another commit", id="another run's"),
        pytest.param((HEAD, REPOSITORY), HEAD, 2, "another repository", id="a copied commit"),
        pytest.param((HEAD, None), HEAD, 2, "another repository", id="a deleted fork"),
        pytest.param((NEW, FORK), HEAD, 0, "now at another commit", id="pushed to since"),
    ],
)
@pytest.mark.parametrize("flags", [(), ("--pr", "8")])
def test_a_fork_cannot_choose_the_pull_request(
    github, comment, in_job, pull, claimed_head, exit_code, said, flags
):
    github.set_pull(8, *pull)
    in_job("workflow_run", samples.workflow_run(HEAD, FORK))
    done = comment(result(0, head=claimed_head, number=8), *flags)
    assert done.code == exit_code
    assert said in done.stderr
    assert github.requests("POST") == []


def test_runs_of_a_fork_are_ordered_by_the_run_that_measured(github, comment, in_job):
    in_job("workflow_run", samples.workflow_run(run_id=101), run_id=500)
    comment(result(0))
    in_job("workflow_run", samples.workflow_run(run_id=100), run_id=501)
    assert "newer run" in comment(result(1)).stderr
    [posted] = github.comments(PULL)
    assert "/actions/runs/101)" in posted["body"]


def test_a_part_of_a_check_or_another_command_leaves_the_red_comment_alone(github, comment):
    comment(result(1))
    parts = [("--tag smoke",), ("--quick",), ("--config a", "--config b")]
    for other in (*({"flags": flags} for flags in parts), {"command": "run"}):
        assert comment(result(0).model_copy(update=other)).code == 0

    red, *others = github.comments(PULL)
    assert "broken-0" in red["body"]
    assert len(others) == 4
