"""100 seeded checks with a fifth of the calls failing, and 50 kills at random moments.

python -m tests.benchmarks.resilience
"""

import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from evalgate.environments.git import OWN_IDENTITY
from tests.support.faults import check_with_faults, is_wrong, kill_and_resume, record_for_faults
from tests.support.model_server import ModelServer
from tests.support.project import Project
from tests.support.scripted import Scripted

# The faulty runs mostly wait, on backoff and on replies that trickle.
AT_ONCE = 5


@contextmanager
def fresh_project():
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
        yield Scripted(Project.create(Path(folder) / "project").root, model)


def faulty_checks(seeds):
    outcomes = Counter()
    with fresh_project() as scripted:
        record_for_faults(scripted)
        for seed in seeds:
            ran, code, verdicts = check_with_faults(scripted, seed)
            same = (ran.code, ran.verdicts) == (code, verdicts)
            kind = "inconclusive" if ran.code == 3 else "right, with a case unmeasured"
            outcomes[
                "WRONG" if is_wrong(ran, code, verdicts) else "as clean" if same else kind
            ] += 1
    return outcomes


def main():
    os.environ.update(OWN_IDENTITY)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        shares = (range(start, 100, AT_ONCE) for start in range(AT_ONCE))
        outcomes = sum(pool.map(faulty_checks, shares), Counter())
    print("100 checks with 20% faults:", dict(outcomes), flush=True)
    with fresh_project() as scripted:
        scripted.set_up([f"c{n}" for n in range(40)])
        kills = [kill_and_resume(scripted, seed, 200, 8) for seed in range(50)]
    lost, repeated = map(sum, zip(*kills, strict=True))
    print(f"50 kills: {lost} stored trials lost, {repeated} calls repeated that were not under way")
    return bool(outcomes["WRONG"] or lost or repeated)


if __name__ == "__main__":
    sys.exit(main())
