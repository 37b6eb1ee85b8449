"""Beside a 200 MB node_modules: the time to make the base ready, against that of `cp -a`.

python -m tests.benchmarks.base_ready [ROUNDS]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evalgate.environments.git import OWN_IDENTITY
from evalgate.repo.revision import Revision
from evalgate.repo.tree import Tree
from tests.support.applications import Application

PACKAGES, FILES, FILE_BYTES = 800, 25, 10_000


def write_packages(folder):
    (folder / ".bin").mkdir(parents=True)
    for package in range(PACKAGES):
        for number in range(FILES):
            file = folder / f"package-{package}" / f"lib-{number % 3}" / f"{number}.js"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.urandom(FILE_BYTES))
        if package % 10 == 0:
            (folder / ".bin" / str(package)).symlink_to(f"../package-{package}/lib-0/0.js")


def seconds_to_copy(app):
    copy = app.root.with_name("copy")
    started = time.perf_counter()
    subprocess.run(["cp", "-a", app.root / "node_modules", copy], check=True)
    seconds = time.perf_counter() - started
    shutil.rmtree(copy)
    return seconds


def seconds_to_be_ready(app):
    """From nothing to an environment that can run: the checkout is part of it."""
    tree = Tree.open(app.root)
    started = time.perf_counter()
    with Revision(tree, tree.commit) as base:
        environment = base.tree.environment(base.suite("main"))
        environment.make_ready()
        seconds = time.perf_counter() - started
        assert len(list(environment.folder.glob("node_modules/*/*/*.js"))) == PACKAGES * FILES
    return seconds


def main(rounds=7):
    os.environ.update(OWN_IDENTITY)
    with tempfile.TemporaryDirectory() as folder:
        app = Application.create(Path(folder) / "project")
        app.write(".gitignore", "node_modules/\n")
        app.configure()
        app.commit()
        write_packages(app.root / "node_modules")
        times = [(seconds_to_copy(app), seconds_to_be_ready(app)) for _ in range(int(rounds))]
    copy, ready = map(statistics.median, zip(*times, strict=True))
    print(f"cp -a: {copy:.2f} s; base ready: {ready:.2f} s; {ready / copy:.2f} times (medians)")
    return ready > 1.5 * copy


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
