"""A Chat Completions server that costs next to nothing, for timing its clients.

The path says how it behaves: /<milliseconds>/<output bytes>/<limiter>/v1/chat/completions. Each
limiter allows 50 requests a second. It prints its port, and ends when its stdin closes. It answers
"right", except to a judge, and to question 7 under a prompt that says BROKEN.
"""

import asyncio
import json
import re
import sys
import time
from functools import cache

RATE = 50


class Bucket:
    def __init__(self, burst):
        self.burst, self.tokens, self.filled = burst, burst, time.monotonic()

    def allows(self):
        now = time.monotonic()
        self.tokens = min(self.burst, self.tokens + (now - self.filled) * RATE)
        self.filled = now
        allowed = self.tokens >= 1
        self.tokens -= allowed
        return allowed


class Window:
    second = count = 0

    def allows(self):
        if (second := int(time.monotonic())) != self.second:
            self.second, self.count = second, 0
        self.count += 1
        return self.count <= RATE


LIMITERS = {"bucket": Bucket(RATE), "small-bucket": Bucket(5), "window": Window()}


def response(status, body, headers=""):
    content = json.dumps(body)
    head = f"content-type: application/json\r\ncontent-length: {len(content)}\r\n{headers}"
    return f"HTTP/1.1 {status}\r\n{head}\r\n{content}".encode()


REFUSAL = response("429 Too Many Requests", {"error": {"message": "slow"}}, "retry-after: 1\r\n")


@cache
def completion(text, size):
    message = {"role": "assistant", "content": text.ljust(size, ".")}
    body = {
        "id": "c",
        "object": "chat.completion",
        "created": 0,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }
    return response("200 OK", body)


def answer_to(body):
    if b"verdict" in body:
        return '{"reason": "It is right.", "verdict": "PASS"}'
    return "wrong" if b"BROKEN" in body and b"question 7?" in body else "right"


class Connection(asyncio.Protocol):
    received = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        if not complete or len(body) < int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            return
        self.received = b""
        delay, size, limiter = head.decode().split("/")[1:4]
        if limiter in LIMITERS and not LIMITERS[limiter].allows():
            self.transport.write(REFUSAL)
        else:
            later = asyncio.get_running_loop().call_later
            later(int(delay) / 1000, self.transport.write, completion(answer_to(body), int(size)))


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
