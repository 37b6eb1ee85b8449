"""Through a company's proxy, over TLS, and with compressed replies."""

import gzip
import json
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from evalgate.calls import transport
from evalgate.http_errors import NoReplyInTime

HOST = "model.example.invalid"


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if sent == "hang":
            self.rfile.read(1)
            return
        seen = {"sent": sent, "host": self.headers["host"], "path": self.path}
        body = gzip.compress(json.dumps(seen).encode())
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        """Plays the far server too, at the end of the tunnel."""
        self.server.credentials = self.headers["proxy-authorization"]
        self.send_response(200)
        self.end_headers()
        with suppress(OSError), self.server.tls.wrap_socket(self.request, server_side=True) as far:
            Echo(far, self.client_address, self.server)
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(monkeypatch):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    monkeypatch.setattr(transport, "_tls", lambda _: trusting)
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(HOST).configure_cert(server.tls)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:secret@127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "")
        yield server
        server.shutdown()


@pytest.mark.parametrize(("scheme", "path"), [("http", f"http://{HOST}/v1"), ("https", "/v1")])
def test_calls_go_through_the_proxy_and_keep_their_deadline(proxy, scheme, path):
    with closing(transport.JsonEndpoint(f"{scheme}://{HOST}/v1", {})) as endpoint:
        for sent in ("first", "x" * 300_000):
            assert endpoint.send(sent, 30) == {"sent": sent, "host": HOST, "path": path}
        with pytest.raises(NoReplyInTime):
            endpoint.send("hang", 0.1)
        assert endpoint.send("again", 30)["sent"] == "again"
    assert scheme == "http" or proxy.credentials == "Basic bWU6c2VjcmV0"
