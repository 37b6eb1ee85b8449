"""The benchmark, small. Its bounds leave room for the luck of so few repetitions."""

from random import Random

import pytest

from tests.benchmarks.gate_simulation import MODELS, SimulatedSuite
from tests.benchmarks.gate_table import measure


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_confirm_on_real_models_noise(name):
    # The agent's broad fall is blocked about half the time, which takes more repetitions to show.
    figures = measure(name, "confirm", repetitions=30 if name == "agent" else 12)
    for row in ("unchanged", "drift", "quick unchanged", "distrusted unchanged", "alone unchanged"):
        assert figures[row] <= 0.1, row
    assert figures["zero"] == figures["quick zero"] == figures["alone zero"] == 1
    assert figures["half"] >= 0.75 and figures["alone plain"] == 1
    assert figures["broad"] >= (0.2 if name == "agent" else 0.9)
    assert figures["calls"] <= 1.35 and figures["quick calls"] <= 0.25
    assert figures["recorded"] >= 0.97


def test_strict_blocks_a_sampled_model_when_nothing_changed():
    assert measure("sampled", "strict", repetitions=10)["unchanged"] == 1


@pytest.mark.parametrize("control", [True, False])
def test_a_small_noisy_suite_is_rarely_stopped(control):
    random = Random(0)
    suites = (SimulatedSuite(random, [0.75] * 8, trials=3) for _ in range(500))
    assert sum(suite.check(control=control).stopped for suite in suites) <= 5


def test_a_profile_may_be_a_file_of_rates(tmp_path):
    (tmp_path / "rates.txt").write_text("1.0\n0.0\n")
    assert measure(str(tmp_path / "rates.txt"), "confirm", repetitions=2)["calls"] == 1
