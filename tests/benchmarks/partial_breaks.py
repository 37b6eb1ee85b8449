"""For each application in examples/: how often a case that falls to 50% is blocked.

python -m tests.benchmarks.partial_breaks [CHECKS [EXAMPLE...]]
"""

import os
import sys
import tempfile
from pathlib import Path

from evalgate.environments.git import OWN_IDENTITY
from tests.support import examples
from tests.support.model_server import ModelServer


def blocked(name, checks):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as model:
        app = examples.set_up(name, Path(folder) / name, model)
        app.write("prompt.md", f"{examples.UNSTEADY}\n{app.read('prompt.md')}")
        app.commit()
        model.forget()
        count = sum(app.evalgate("check").code == 1 for _ in range(checks))
        calls = len(model.requests) / checks
    print(f"{name}: {count} of {checks} checks blocked, {calls:.0f} calls a check", flush=True)
    return count


def main(checks=10, *names):
    os.environ.update(OWN_IDENTITY)
    return min(blocked(name, int(checks)) for name in names or examples.NAMES) < 0.9 * int(checks)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
