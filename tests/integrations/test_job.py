import pytest

from evalgate.commands.comment import publish_to_job
from evalgate.integrations.github_event import SUMMARY_BYTES
from tests.integrations import samples
from tests.integrations.samples import result


@pytest.fixture
def files(in_job, tmp_path):
    summary, outputs = tmp_path / "summary.md", tmp_path / "outputs"
    in_job("pull_request", samples.pull_request(), step_summary=summary, output=outputs)
    return summary, outputs


def test_summary_and_outputs_are_added_to_what_the_step_wrote(files):
    summary, outputs = files
    summary.write_text("Built in 3 s")
    outputs.write_text("built=yes\n")
    lines = publish_to_job(result(2), pytest.fail)
    assert summary.read_text().startswith("Built in 3 s\n")
    assert "broken-1" in summary.read_text()
    assert outputs.read_text() == "built=yes\nresult=regressed\nregressed=2\nfixed=0\n"
    assert lines[1].startswith("::error file=cases.jsonl,line=2,")


@pytest.mark.parametrize("written", [0, SUMMARY_BYTES - 20_000])
def test_the_summary_stays_within_the_bytes_that_github_keeps(files, written):
    summary, _ = files
    summary.write_text("x" * written)
    publish_to_job(result(2000, output="返品不可😀" * 200), pytest.fail)
    assert summary.stat().st_size <= SUMMARY_BYTES
    assert "2000 stable cases regressed" in summary.read_text()


def test_a_full_summary_is_kept_and_the_outputs_are_still_written(files):
    summary, outputs = files
    summary.write_text("x" * SUMMARY_BYTES)
    warnings = []
    publish_to_job(result(1), warnings.append)
    assert "summary is full" in warnings[0]
    assert summary.stat().st_size == SUMMARY_BYTES
    assert "result=regressed" in outputs.read_text()


def test_outside_actions_the_missing_variables_are_named(github):
    warnings = []
    assert publish_to_job(result(1), warnings.append)
    assert "GITHUB_STEP_SUMMARY is not set" in warnings[0]
    assert "GITHUB_OUTPUT is not set" in warnings[1]
