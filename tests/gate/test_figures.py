"""The benchmark, small. Its seeds are fixed, and its bounds leave room for another seed's luck."""

from random import Random

import pytest

from evalgate.gate.sampler import ControlKind
from tests.benchmarks.gate_simulation import MODELS, SimulatedSuite
from tests.benchmarks.gate_table import measure


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_suite_of_20_cases_is_rarely_stopped_and_seldom_misses_a_break(name):
    figures = measure(name, "confirm", repetitions=400, small=True)
    for row in ("unchanged", "one unchanged", "unrecorded unchanged"):
        assert figures[row] <= 0.01, row
    assert max(figures["warned"], figures["one warned"]) <= 0.03
    assert min(figures["zero"], figures["one zero"]) >= 0.99 and figures["unrecorded zero"] >= 0.98
    assert figures["half"] >= 0.89 and figures["unrecorded half"] >= 0.87
    assert figures["calls"] <= 130 and figures["most calls"] <= 400
    assert figures["one calls"] <= 32 and figures["most one calls"] <= 140
    assert figures["unrecorded calls"] <= 200


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_suite_of_200_cases_sees_plain_and_broad_breaks(name):
    figures = measure(name, "confirm", repetitions=15)
    assert figures["zero"] == figures["alone zero"] == 1 and figures["quick zero"] >= 0.9
    assert figures["alone plain"] == figures["fifth"] == 1
    assert figures["calls"] <= 1.3 and figures["quick calls"] <= 0.25
    assert figures["recorded"] >= 0.97


def test_strict_blocks_a_sampled_model_when_nothing_changed():
    assert measure("sampled", "strict", repetitions=10)["unchanged"] == 1


@pytest.mark.parametrize("control", ControlKind)
def test_a_small_noisy_suite_is_rarely_stopped(control):
    random = Random(0)
    suites = (SimulatedSuite(random, [0.75] * 8, trials=3) for _ in range(500))
    assert sum(suite.check(control=control).stopped for suite in suites) <= 5


def test_a_profile_may_be_a_file_of_rates(tmp_path):
    (tmp_path / "rates.txt").write_text("1.0\n0.0\n")
    assert measure(str(tmp_path / "rates.txt"), "confirm", repetitions=2)["calls"] == 1
