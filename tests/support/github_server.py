"""A GitHub on loopback: the comments API, and a private repository over git's HTTP protocol."""

import base64
import itertools
import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.tables import assert_tables_render

REPOSITORY = "acme/shop"
JOB_TOKEN = "ghs_job0000000000000000"
FORK_TOKEN = "ghs_fork000000000000000"
APP_TOKEN = "ghs_app0000000000000000"
PERSONAL_TOKEN = "ghp_personal00000000000"
LOGINS = {
    JOB_TOKEN: "github-actions[bot]",
    FORK_TOKEN: "github-actions[bot]",
    APP_TOKEN: "gatekeeper[bot]",
    PERSONAL_TOKEN: "ci-account",
}
_DATE = "2026-01-01T00:00:00Z"


@dataclass
class Reply:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


def refusal(status, message, headers=None):
    body = {"message": message, "documentation_url": "https://docs.github.com/rest"}
    return Reply(status, body, headers or {})


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict
    body: object
    reply: Reply | None = None


class GitHub:
    """`prefix` is "/api/v3" for an Enterprise Server. `git_root` holds OWNER/NAME.git."""

    def __init__(self, prefix="", git_root=None):
        self.prefix, self.git_root = prefix, git_root
        self.exchanges = []
        self._pulls, self._comments, self._scripted = {}, [], []
        self._ids = itertools.count(1001)
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.api_url = self.url + prefix

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for exchange in self.requests("POST") + self.requests("PATCH"):
            assert_tables_render((exchange.body or {}).get("body", ""))

    def set_pull(self, number, head, repository=REPOSITORY):
        """Only the fields that evalgate reads; the real reply has some forty more."""
        source = repository and {"full_name": repository}
        self._pulls[number] = {"number": number, "head": {"sha": head, "repo": source}}

    def add_comment(self, number, login, body):
        identity = next(self._ids)
        issues = f"{self.api_url}/repos/{REPOSITORY}/issues"
        comment = {
            "id": identity,
            "node_id": f"IC_{identity}",
            "url": f"{issues}/comments/{identity}",
            "html_url": f"{self.url}/{REPOSITORY}/pull/{number}#issuecomment-{identity}",
            "issue_url": f"{issues}/{number}",
            "user": login and self._user(login),
            "body": body,
            "created_at": _DATE,
            "updated_at": _DATE,
        }
        self._comments.append(comment)
        return comment

    def remove_comment(self, comment):
        self._comments.remove(comment)

    def comments(self, number):
        return [each for each in self._comments if each["issue_url"].endswith(f"/{number}")]

    def requests(self, method):
        return [exchange for exchange in self.exchanges if exchange.method == method]

    def script(self, method, answer, *, path="/comments", times=1):
        """Stands in for the next matching requests.

        `answer` is a Reply, or a function that is given the usual handler and returns a Reply,
        or None to drop the connection.
        """
        self._scripted += [(method, path, answer)] * times

    def answer(self, exchange):
        with self._lock:
            self.exchanges.append(exchange)
            for entry in self._scripted:
                method, path, answer = entry
                if method == exchange.method and path in exchange.path:
                    self._scripted.remove(entry)
                    usual = lambda: self._route(exchange)  # noqa: E731
                    exchange.reply = answer(usual) if callable(answer) else answer
                    break
            else:
                exchange.reply = self._route(exchange)
            return exchange.reply

    def _route(self, exchange):
        token = exchange.headers.get("authorization", "").removeprefix("Bearer ")
        if "user-agent" not in exchange.headers:
            return refusal(403, "Please make sure your request has a User-Agent header")
        if exchange.headers.get("x-github-api-version", "2022-11-28") != "2022-11-28":
            return refusal(400, "Bad Request")
        if token not in LOGINS:
            return refusal(401, "Bad credentials")
        url = urlsplit(exchange.path)
        request = f"{exchange.method} {url.path}"
        if request == f"POST {self.prefix.removesuffix('/v3')}/graphql":
            return Reply(200, {"data": {"viewer": {"login": LOGINS[token]}}})
        asks_who = request == f"GET {self.prefix}/user"
        if (asks_who and token != PERSONAL_TOKEN) or (
            exchange.method != "GET" and token == FORK_TOKEN
        ):
            return refusal(403, "Resource not accessible by integration")
        if asks_who:
            return Reply(200, self._profile(LOGINS[token]))
        repository = f"{self.prefix}/(?:repos/{REPOSITORY}|repositories/77)"
        if found := re.fullmatch(rf"{repository}/issues/comments/(\d+)", url.path):
            return self._one_comment(exchange, int(found[1]))
        found = re.fullmatch(rf"{repository}/(?:pulls/(\d+)|issues/(\d+)/comments)", url.path)
        number = found and int(found[1] or found[2])
        if number not in self._pulls:
            return refusal(404, "Not Found")
        if found[1]:
            return Reply(200, self._pulls[number])
        if exchange.method == "GET":
            return self._page(number, parse_qs(url.query))
        body = exchange.body["body"]
        return _too_long(body) or Reply(201, self.add_comment(number, LOGINS[token], body))

    def _one_comment(self, exchange, identity):
        """Write access is enough to edit anyone's comment, as on GitHub."""
        comment = next((each for each in self._comments if each["id"] == identity), None)
        if comment is None:
            return refusal(404, "Not Found")
        if exchange.method == "DELETE":
            self.remove_comment(comment)
            return Reply(204)
        if refused := _too_long(exchange.body["body"]):
            return refused
        comment["body"] = exchange.body["body"]
        return Reply(200, comment)

    def _page(self, number, query):
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        comments, headers = self.comments(number), {}
        if len(comments) > page * size:
            url = f"{self.api_url}/repositories/77/issues/{number}/comments"
            headers["Link"] = f'<{url}?per_page={size}&page={page + 1}>; rel="next"'
        return Reply(200, comments[(page - 1) * size : page * size], headers)

    def _user(self, login):
        url = f"{self.api_url}/users/{login.removesuffix('[bot]')}"
        links = "avatar events followers following gists html organizations received_events repos"
        return {
            "login": login,
            "id": sum(login.encode()),
            "node_id": f"U_{login}",
            "type": "Bot" if login.endswith("[bot]") else "User",
            "site_admin": False,
            "gravatar_id": "",
            "url": url,
            **{f"{link}_url": url for link in [*links.split(), "starred", "subscriptions"]},
        }

    def _profile(self, login):
        return {
            **self._user(login),
            **dict.fromkeys(["bio", "blog", "company", "email", "hireable", "location", "name"]),
            **dict.fromkeys(["followers", "following", "public_gists", "public_repos"], 0),
            **dict.fromkeys(["created_at", "updated_at"], _DATE),
        }

    def serve_git(self, method, path, headers, data):
        scheme, _, credential = headers.get("authorization", "").partition(" ")
        basic = scheme.lower() == "basic"
        token = base64.b64decode(credential).decode().partition(":")[2] if basic else ""
        if token not in LOGINS:
            return Reply(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        if token == FORK_TOKEN and "git-receive-pack" in path:
            return Reply(403, b"Write access to repository not granted.")
        url = urlsplit(path)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.git_root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("git-protocol", ""),
            "REMOTE_USER": LOGINS[token],
            "REQUEST_METHOD": method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("content-encoding", ""),
        }
        backend = subprocess.run(
            ["git", "http-backend"], input=data, env=variables, capture_output=True
        )
        head, _, body = backend.stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(int(fields.pop("Status", "200")[:3]), body, fields)


def _too_long(body):
    if len(body) > 65_536:
        return refusal(422, "Validation Failed: Body is too long (maximum is 65536 characters)")
    return None


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        github = self.server.github
        headers = {name.lower(): value for name, value in self.headers.items()}
        data = self.rfile.read(int(headers.get("content-length", 0)))
        if self.path.startswith(f"/{REPOSITORY}.git/"):
            reply = github.serve_git(self.command, self.path, headers, data)
        else:
            body = json.loads(data) if data else None
            reply = github.answer(Exchange(self.command, self.path, headers, body))
        if reply is None:
            return
        body = reply.body
        self.send_response(reply.status)
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            self.send_header("Content-Type", "application/json; charset=utf-8")
        for name, value in (reply.headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_DELETE = _answer

    def log_message(self, *_):
        pass
