"""All that the GitHub Action decides. `action.yml` runs `prepare`, and later `evaluate`.

It is a script that runs before evalgate is installed, so it imports only the standard library.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

# By their names in action.yml.
Inputs = Mapping[str, str]

_SOURCE = Path(__file__).resolve().parents[2]
_SWITCHES = (
    *("fail-on-inconclusive", "report-only", "quick", "fresh", "explain"),
    *("comment", "artifact", "join-shards"),
)
# For each input that is not free text: its pattern, and how to describe that.
_FORMS = {
    **dict.fromkeys(_SWITCHES, ("true|false", "true or false")),
    "cache": ("auto|true|false", "auto, true or false"),
    "max-calls": ("([1-9][0-9]*)?", "a whole number, such as 2000"),
    "max-cost": (r"([0-9]*\.?[0-9]+)?", "dollars as a plain number, such as 2.50"),
    "history": ("none|read|write", "none, read or write"),
    "shard": ("([0-9]+/[0-9]+)?", "I/N, such as 1/4"),
    "extras": (r"(prices|embeddings|xlsx|[,\s])*", "any of prices, embeddings and xlsx"),
}
# action.yml gives each input to `prepare` in a variable that starts with this.
_PREFIX = "EVALGATE_INPUT_"
_EVENTS_WITH_NO_CHANGE = ("schedule", "workflow_dispatch", "repository_dispatch")
# GitHub keeps what a pull request saves to that pull request. Other events may run its code with
# the default branch's cache, and so save nothing.
_CACHE_SCOPES = {
    "pull_request": "pull",
    **dict.fromkeys(("push", "schedule", "workflow_dispatch"), "branch"),
}
_SETS_REUSE = re.compile(rb"(?<![\w\-])reuse.? *=")


def refusal(inputs: Inputs, event: str) -> str | None:
    """Why the job cannot go on with these inputs, if it cannot."""
    for name, (pattern, form) in _FORMS.items():
        if not re.fullmatch(pattern, inputs[name]):
            return f"The input '{name}' takes {form}."
    joins = inputs["join-shards"] == "true"
    if inputs["shard"] and joins:
        return "A job takes either 'shard' or 'join-shards'. Join in a job of its own."
    if inputs["quick"] == "true" and (inputs["shard"] or joins):
        return "A quick check has no shards. Leave out 'quick', or 'shard' and 'join-shards'."
    if not (inputs["working-directory"] and Path(inputs["working-directory"]).is_dir()):
        return "The input 'working-directory' names no folder. Run actions/checkout first."
    if event == "pull_request_target":
        return (
            "pull_request_target checks out the base, so the change would go unmeasured. "
            "Use pull_request."
        )
    return None


def arguments(inputs: Inputs, event: str, folder: Path, *, pull_request: bool) -> list[str]:
    """What evalgate is run with. `folder` is this job's own, for results and shards."""
    switches, values = ["fresh"], ["max-calls", "max-cost"]
    if inputs["shard"]:
        command = ["run"]
        values.append("shard")
    else:
        command = ["check", "--github", f"--output={folder}/out/report.html"]
        switches += ["report-only", "quick", "explain"]
        values.append("base")
        if pull_request and inputs["comment"] == "true":
            command.append("--comment")
            values.append("comment-key")
        if event in _EVENTS_WITH_NO_CHANGE:
            command.append("--no-watch")
        command += [f"--fail-on={name}" for name in _words(inputs["fail-on"])]
    command += [f"--{name}" for name in switches if inputs[name] == "true"]
    command += [f"--{name}={inputs[name]}" for name in values if inputs[name]]
    command += [f"--suite={name}" for name in _words(inputs["suites"])]
    if inputs["join-shards"] == "true":
        # Given a missing file, the check still runs, and replaces an earlier run's comment.
        command += [f"--from={file}" for file in _shards(folder) or [folder / "shards/*.json"]]
    return [*command, f"--output={_result_file(inputs, folder)}", *_config_flags(inputs)]


def verdict(inputs: Inputs, status: int, result: str | None) -> int:
    """The job's exit code, given evalgate's, and the `result` in the file that it saved, if any."""
    if result is None or status not in (0, 1, 3):
        _fail(f"evalgate gave no verdict (exit code {status}). The cause is in the log above.")
        return status or 4
    if status == 3 and inputs["shard"]:
        _warn("Some cases were not measured. The job that joins the shards decides.")
        return 0
    if status == 3 and result == "inconclusive" and inputs["fail-on-inconclusive"] == "false":
        _warn(
            "Inconclusive: this change was not fully measured. "
            "It passes because fail-on-inconclusive is false."
        )
        return 0
    if status:
        print("evalgate blocks this change. The report is in the job summary.")
    return status


def prepare() -> int:
    """Checks the inputs, installs evalgate, and names what the cache and artifact steps need."""
    inputs = {
        name.removeprefix(_PREFIX).lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX)
    }
    event = os.environ["GITHUB_EVENT_NAME"]
    if problem := refusal(inputs, event):
        return _fail(problem)
    try:
        python = _installed(_words(inputs["extras"]))
    except subprocess.CalledProcessError:
        return _fail("evalgate could not be installed. See the log above.")
    folder = Path(tempfile.mkdtemp(prefix="evalgate-", dir=os.environ["RUNNER_TEMP"]))
    for name in ("out", "shards"):
        (folder / name).mkdir()

    # Shards and the job that joins them find each other by the inputs that they share.
    group = _digest(*(inputs[n] for n in ("working-directory", "config", "suites", "comment-key")))
    shards, part = f"evalgate-shard-{group}", inputs["shard"].replace("/", "-of-")
    unique = f"{os.environ['GITHUB_RUN_ATTEMPT']}-{folder.name.removeprefix('evalgate-')}"
    outputs = {
        "folder": str(folder),
        "shards": shards,
        "artifact": f"{shards}-{part}" if part else f"evalgate-result-{unique}",
    }
    if inputs["cache"] != "false" and inputs["join-shards"] == "false" and _any_suite_reuses():
        outputs |= _cache_names(inputs, event, job=f"{group}-{part}", run=unique)
    _write_launcher(folder, inputs, python, outputs.get("answers"))
    _set_outputs(outputs)
    return 0


def evaluate(folder: Path) -> int:
    """The verdict is left as an output, so that the results are attached before the job fails."""
    inputs: Inputs = json.loads((folder / "inputs.json").read_bytes())
    event, pull_request = os.environ["GITHUB_EVENT_NAME"], bool(os.environ["EVALGATE_PULL_REQUEST"])
    os.environ.update(_trust_in_the_checkout(inputs, folder))
    # The user's own code runs in the job's Python, where its dependencies are.
    os.environ["EVALGATE_JOB_PYTHON"] = shutil.which("python") or shutil.which("python3") or ""
    # Never in the clone, which a self-hosted runner keeps from one branch's job to another's.
    answers = os.environ.get("EVALGATE_ANSWERS") or str(folder / "answers")
    os.environ["EVALGATE_ANSWERS"] = answers

    def evalgate(*words: str) -> int:
        argv = [sys.executable, "-I", "-m", "evalgate", *words]
        code = subprocess.run(argv, cwd=inputs["working-directory"], check=False).returncode
        # As a shell reports a death by signal.
        return code if code >= 0 else 128 - code

    history = "none" if inputs["shard"] else inputs["history"]
    if history != "none" and evalgate("sync", "--fetch-only", *_config_flags(inputs)):
        _warn("Shared runs were not fetched. The verdict does not rest on them.")
    status = evalgate(*arguments(inputs, event, folder, pull_request=pull_request))
    if inputs["join-shards"] == "true" and not _shards(folder):
        # Nothing ran, which no input may excuse.
        status = _fail(
            "No shard left a result. See the shard jobs' logs, and give them the same "
            "working-directory, config, suites and comment-key as this job."
        )
    file = _result_file(inputs, folder)
    result = json.loads(file.read_bytes())["result"] if file.exists() else None
    # Test merges and queue commits may never be part of any branch.
    shares = history == "write" and result and not pull_request and event != "merge_group"
    if shares and evalgate("sync", *_config_flags(inputs)):
        _warn("This run was not shared. The job needs 'contents: write'.")
    outputs = {
        "exit-code": str(verdict(inputs, status, result)),
        "result-file": str(file) if result else "",
        "has-answers": "true" if Path(inputs["working-directory"], answers).is_dir() else "",
    }
    _set_outputs(outputs)
    return 0


def _installed(extras: list[str]) -> Path:
    """The interpreter of an environment that has evalgate. A later step of the job reuses it."""
    requirement = f"{_SOURCE}[{','.join(extras)}]" if extras else str(_SOURCE)
    venv = Path(os.environ["RUNNER_TEMP"], f"evalgate-venv-{_digest(requirement)}")
    python = venv / "bin/python"
    if not (venv / "bin/evalgate").exists():
        # -I keeps the repository's own modules, and the job's PYTHONPATH, out of the install.
        subprocess.run([sys.executable, "-I", "-m", "venv", venv], check=True)
        # A job imports few of the files, so compiling only those, on first use, is quicker.
        install = ("install", "--quiet", "--no-compile", "--disable-pip-version-check", requirement)
        subprocess.run([python, "-I", "-m", "pip", *install], check=True)
    return python


def _write_launcher(folder: Path, inputs: Inputs, python: Path, answers: str | None) -> None:
    """The script that a later step runs. What it sets holds for evalgate, and not for the job."""
    (folder / "inputs.json").write_text(json.dumps(inputs))
    kept = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"), "EVALGATE_ANSWERS": answers}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in kept.items() if value]
    lines.append(shlex.join(["exec", str(python), "-I", "-u", __file__, "evaluate", str(folder)]))
    (folder / "evaluate.sh").write_bytes(os.fsencode("\n".join(lines)))


def _any_suite_reuses() -> bool:
    for place, folders, names in os.walk("."):
        folders[:] = {*folders} - {".git", "node_modules"}
        for file in (Path(place, name) for name in names if name.endswith(".toml")):
            if os.access(file, os.R_OK) and _SETS_REUSE.search(file.read_bytes()):
                return True
    return False


def _cache_names(inputs: Inputs, event: str, job: str, run: str) -> dict[str, str]:
    """Where stored answers are kept, and the starts of the keys to restore them from."""
    project = f"evalgate-answers-{_digest(inputs['working-directory'])}"
    scope, run_id = _CACHE_SCOPES.get(event), os.environ["GITHUB_RUN_ID"]
    # Any pull request can read a branch's cache, and in a public repository anyone can open one.
    may_share = inputs["cache"] == "true" or os.environ["REPOSITORY_IS_PRIVATE"] == "true"
    saves = scope == "pull" or (scope == "branch" and may_share)
    return {
        "answers": f"{os.environ['RUNNER_TEMP']}/evalgate-answers",
        "branch-key": f"{project}-branch-{job}-" if may_share else "",
        "any-branch-key": f"{project}-branch-",
        "pull-key": f"{project}-pull-{job}-" if scope == "pull" else "",
        "save-key": f"{project}-{scope}-{job}-{run_id}-{run}" if saves else "",
    }


def _trust_in_the_checkout(inputs: Inputs, folder: Path) -> dict[str, str]:
    """In a container another user owns the tree, and actions/checkout trusts it only for itself."""
    if not shutil.which("git"):
        return {}
    probe = ["git", "-C", inputs["working-directory"], "rev-parse"]
    if b"safe.directory" not in subprocess.run(probe, capture_output=True, check=False).stderr:
        return {}
    home, file = Path.home(), str(folder / "gitconfig")
    settings = [
        ("include.path", f"{os.environ.get('XDG_CONFIG_HOME') or home / '.config'}/git/config"),
        ("include.path", os.environ.get("GIT_CONFIG_GLOBAL") or f"{home}/.gitconfig"),
        *(("safe.directory", str(found.parent)) for found in Path.cwd().rglob(".git")),
    ]
    for setting in settings:
        subprocess.run(["git", "-C", "/", "config", "--file", file, "--add", *setting], check=True)
    return {"GIT_CONFIG_GLOBAL": file}


def _config_flags(inputs: Inputs) -> list[str]:
    """A path may hold spaces, so only commas and line ends separate these."""
    paths = map(str.strip, re.split(r"[,\r\n]", inputs["config"]))
    return [f"--config={path}" for path in paths if path]


def _result_file(inputs: Inputs, folder: Path) -> Path:
    name = f"shard-{inputs['shard'].replace('/', '-of-')}" if inputs["shard"] else "result"
    return folder / "out" / f"{name}.json"


def _shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("shards/*.json"))


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def _fail(text: str) -> int:
    """Says what is wrong, and returns the exit code for bad usage."""
    print(f"::error title=evalgate::{text}")
    return 2


def _warn(text: str) -> None:
    print(f"::warning title=evalgate::{text}")


def _set_outputs(outputs: Mapping[str, str]) -> None:
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


if __name__ == "__main__":
    sys.exit(prepare() if sys.argv[1] == "prepare" else evaluate(Path(sys.argv[2])))
