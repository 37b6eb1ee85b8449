"""Making and removing a workspace of 1,000 small files, beside `cp -a` and `rm -r`.

Run it with `python -m tests.benchmarks.workspaces`. It exits 1 above 1.5 times their time.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evalgate.environments.workspaces import TrialWorkspace, files_at, place_for_workspaces

ROUNDS, LIMIT = 31, 1.5


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main():
    place = place_for_workspaces()
    with tempfile.TemporaryDirectory(dir=place) as scratch:
        fixture, copy = Path(scratch, "fixture"), Path(scratch, "copy")
        for number in range(1000):
            file = fixture / f"package_{number % 40}" / f"module_{number}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"value = {number}\n" * 60)
        # A suite lists its files once, however many trials it makes.
        files = files_at(fixture, ".", Path(scratch))

        def theirs():
            subprocess.run(["cp", "-a", fixture, copy], check=True)
            subprocess.run(["rm", "-r", copy], check=True)

        def ours():
            TrialWorkspace(place, files).close()

        pairs = [(seconds_of(ours), seconds_of(theirs)) for _ in range(ROUNDS)]
    ratio = statistics.median(own / other for own, other in pairs)
    own, other = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"evalgate {own:.0f} ms, cp -a and rm -r {other:.0f} ms, median ratio {ratio:.2f}")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
