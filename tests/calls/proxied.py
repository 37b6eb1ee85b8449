"""An application that calls a model for itself, in each of the forms that evalgate can run."""

import json
import sys
from dataclasses import dataclass

from tests.support.model_server import ModelServer
from tests.support.project import Project
from tests.support.sdk_models import CLIENTS, PRICE

PYTHON = json.dumps(sys.executable)
TARGET = f'[suites.main.target]\n{PRICE}\ntype = "python"\nfunction = "bot:answer"'
FORMS = {
    "python": TARGET,
    "shared python": f"{TARGET}\nprocesses = 1",
    "command": f'[suites.main.target]\n{PRICE}\ntype = "command"\nargv = [{PYTHON}, "once.py"]',
    "service": f"""[suites.main.target]\n{PRICE}\ntype = "http"
start = [{PYTHON}, "serve.py"]\nurl = "http://127.0.0.1:{{{{port}}}}/"\n""",
    "runner": f'[suites.main.runner]\n{PRICE}\ntype = "command"\nargv = [{PYTHON}, "every.py"]',
}
BOT = "from client import ask\n\ndef answer(text):\n    return ask(text)\n"
HIDES_ERRORS = """from client import ask

def answer(text):
    try:
        return ask(text)
    except Exception:
        return "Sorry."
"""
_FILES = {
    "once.py": "import sys, bot\nprint(bot.answer(sys.stdin.read()))\n",
    "serve.py": """import http.server, json, os, bot

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps({"output": bot.answer(asked["input"])}).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
""",
    "every.py": """import json, os, bot

ids = [json.loads(line)["id"] for line in open("cases.jsonl")]
if wanted := os.environ.get("EVALGATE_CASES"):
    ids = json.load(open(wanted))
with open(os.environ["EVALGATE_RESULTS"], "w") as results:
    for name in ids:
        output = bot.answer(name)
        status = "pass" if output == "right" else "fail"
        print(json.dumps({"id": name, "status": status, "output": output}), file=results)
""",
}


@dataclass
class Proxied(Project):
    """Each case's input is its id, and it expects "right"."""

    model: ModelServer

    def set_up(self, settings="proxy = true", form="python", client="plain", bot=BOT, ids="abc"):
        dataset = "" if form == "runner" else 'dataset = "cases.jsonl"\nconcurrency = 2'
        self.write("evalgate.toml", f"[suites.main]\n{dataset}\n{settings}\n{FORMS[form]}\n")
        self.write_cases({"id": name, "input": name, "expected": "right"} for name in ids)
        for name, text in (_FILES | {"client.py": CLIENTS[client], "bot.py": bot}).items():
            self.write(name, text)
        self.commit()

    def recorded(self, *args, **more):
        """Set up, with the baseline on main, and now on a branch."""
        self.set_up(*args, **more)
        self.evalgate("baseline", expect=0)
        self.commit()
        self.git("checkout", "--quiet", "-b", "change")
        self.model.forget()


def answers_in(project):
    return sorted(project.root.glob(".git/evalgate/answers/*/*.gz"))
