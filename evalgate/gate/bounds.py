"""How many trials past the first N the `confirm` policy can ask for."""

from evalgate.gate import control, recording, stored, suspects, together


def most_confirmation_trials(stable: int, trials: int) -> int:
    candidate = max(suspects._MOST_RETRIES + control._MOST_PAIRS, stored._MOST_TRIALS - trials)
    group = 2 * together._MOST_PAIRS if stable >= together.FEWEST_CASES else 0
    canary = control._CANARIES * control._CANARY_ROUNDS if stable else 0
    return stable * (candidate + control._MOST_PAIRS) + group + canary


def recording_trials(trials: int) -> tuple[int, int]:
    """Those that a passing case takes in all, and a near miss."""
    return max(trials, recording._FEWEST_TRIALS), max(trials, recording._NEAR_MISS_TRIALS)
