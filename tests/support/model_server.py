"""A scripted model behind the OpenAI and Anthropic APIs, on loopback."""

import contextlib
import json
import socket
import struct
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    # How many requests with this very body came before it.
    repeat: int

    @property
    def system(self):
        messages = self.body.get("messages", [])
        own = [message["content"] for message in messages if message["role"] == "system"]
        return self.body.get("system") or "\n".join(own)

    @property
    def user(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Raw:
    """A reply as given. `body` is JSON, or bytes."""

    status: int = 200
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def busy(status=503):
    return Raw(status, {"error": {"message": "overloaded"}}, {"retry-after": "0"})


def completion(message, finish="stop", **more):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
    return Raw(body={"model": "scripted", "choices": [choice], "usage": usage, **more})


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def cut_off(handler):
    handler.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": [')


def trickle(handler, start=b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n"):
    handler.wfile.write(start)
    while not handler.server.closing.wait(0.05):
        handler.wfile.write(b" ")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        reply = self.server.receive(self.path, self.headers, content)
        if callable(reply):
            self.close_connection = True
            with contextlib.suppress(OSError):
                reply(self)
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"content-length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """`answer` takes a Request and gives text, a Raw, or a fault such as `reset`."""

    request_queue_size = 1024

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.answer = lambda request: request.user
        self.requests = []
        self.closing = threading.Event()
        self._repeats = Counter()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def forget(self):
        self.requests.clear()
        self._repeats.clear()

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""

    def receive(self, path, headers, content):
        lowered = {name.lower(): value for name, value in headers.items()}
        with self._lock:
            request = Request(path, lowered, json.loads(content), self._repeats[content])
            self._repeats[content] += 1
            self.requests.append(request)
        reply = self.answer(request)
        if not isinstance(reply, str):
            return reply
        if not path.endswith("/messages"):
            return completion({"content": reply})
        usage = {"input_tokens": 10, "output_tokens": 5}
        blocks = [{"type": "text", "text": reply}]
        return Raw(body={"model": "scripted", "content": blocks, "usage": usage})
