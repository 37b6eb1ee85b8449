"""A program that imports evalgate once, then runs its console script in a fork for each request.

It runs no command itself, so each fork starts from the same state. `forks.py` is its client.
"""

import atexit
import contextlib
import gc
import importlib
import os
import pkgutil
import socket
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

# What evalgate, or one of these, imports only on first use.
LIBRARIES = [
    "dotenv",
    "git",
    "httpcore",
    "jinja2.sandbox",
    "jsonschema",
    "regex",
    "tabulate",
    "yaml",
]
LIBRARIES += ["Stemmer", "text_to_num", "encodings.idna", "encodings.utf_8_sig"]


def import_everything():
    import evalgate

    own = [module.name for module in pkgutil.walk_packages(evalgate.__path__, "evalgate.")]
    own.remove("evalgate.__main__")
    for name in own + LIBRARIES:
        # A command that needs this module meets the error again, and reports it.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def build_models():
    """A real command builds each on first use, so this saves time and can hide a crash."""
    import pydantic

    models = pydantic.BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)


def serve(descriptor):
    """Returns in each fork, as the process that was asked for."""
    requests = Connection(os.dup(descriptor))
    with requests, socket.socket(fileno=descriptor) as channel:
        while pipes := socket.recv_fds(channel, 1, 2)[1]:
            argv, folder, variables = requests.recv()
            if not (pid := os.fork()):
                become(argv, folder, variables, pipes)
                return
            for pipe in pipes:
                os.close(pipe)
            requests.send(pid)
            requests.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def become(argv, folder, variables, pipes):
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    sys.argv = argv


def leave():
    """The last exit handler. Taking all the modules apart costs as much as a short command."""
    if isinstance(exit_code, int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)


if __name__ == "__main__":
    script = Path(sys.argv[1])
    sys.path[0] = str(script.parent)
    exit_code = None
    atexit.register(leave)
    gc.disable()
    import_everything()
    if not os.environ.get("EVALGATE_TESTS_LAZY_MODELS"):
        build_models()
    gc.freeze()
    gc.enable()
    serve(int(sys.argv[2]))
    try:
        exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__"})
    except SystemExit as stop:
        exit_code = stop.code
        raise
