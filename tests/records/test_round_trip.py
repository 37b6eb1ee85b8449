import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.records.baseline_files import read_baseline, write_baseline
from evalgate.records.baselines import Baseline, BaselineCase, SignOff
from evalgate.records.run_files import RunStore
from evalgate.records.runs import Counts, MeasuredCase, RunHeader
from evalgate.records.trials import CheckResult, Reply, ToolCall, Trial, Usage

seeded = settings(derandomize=True, max_examples=30, deadline=None, database=None)
text = st.text() | st.sampled_from(["\u2028", "\r\n", "\0", "\n=======\n", "\x85"])
numbers = st.floats(0, 1e6)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | numbers | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)
replies = st.builds(
    Reply,
    output=text,
    tool_calls=st.tuples(st.builds(ToolCall, name=text, arguments=json_values)),
    usage=st.none() | st.builds(Usage, input_tokens=st.integers(0), cost=st.none() | numbers),
)
trials = st.builds(
    Trial,
    case=text,
    status=st.sampled_from(["pass", "fail", "error"]),
    reply=st.none() | replies,
    checks=st.tuples(st.builds(CheckResult, check=text, status=st.just("pass"), reason=text)),
)
cases = st.builds(
    MeasuredCase,
    id=text,
    input=json_values,
    expected=json_values,
    candidate=st.sampled_from([Counts(), Counts(passes=2, trials=5, errors=1)]),
)
HEADER = RunHeader(
    id="1",
    suite="main",
    project=".",
    commit="a" * 40,
    dirty=False,
    date="2001-01-01T00:00:00+00:00",
    command="run",
    trials=5,
    dataset_fingerprint="d",
    target_fingerprint="t",
)


@seeded
@given(st.lists(cases, max_size=3), st.lists(trials, max_size=3), st.integers(0, 400))
def test_a_run_reads_back_whole_and_a_torn_one_up_to_the_tear(cases, trials, torn):
    with tempfile.TemporaryDirectory() as folder:
        store = RunStore(Path(folder), ".")
        with closing(store.writer(HEADER)) as journal:
            journal.describe(HEADER, cases)
            for trial in trials:
                journal.append(trial)
        [run] = store.runs()
        assert (run.header, run.cases(), list(run.trials())) == (HEADER, cases, trials)

        file = run.folder / "trials.jsonl"
        file.write_bytes(kept := file.read_bytes()[:torn])
        with closing(store.writer(HEADER)) as journal:
            journal.append(last := Trial(case="last", status="pass"))
        assert list(run.trials()) == [*trials[: kept.count(b"\n")], last]


entries = st.builds(
    BaselineCase,
    passes=st.integers(0, 5),
    trials=st.integers(5, 20),
    accepted=st.none() | st.builds(SignOff, reason=text),
    fingerprint=text,
)


@seeded
@given(st.dictionaries(text, entries, max_size=4))
def test_a_baseline_reads_back_whole(cases):
    with tempfile.TemporaryDirectory() as folder:
        write_baseline(Path(folder), "main", Baseline(cases=cases))
        assert read_baseline(Path(folder), "main").cases == cases
