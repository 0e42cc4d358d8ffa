"""An OAuth 2 server on loopback. It grants one client the unsigned tokens that the tests' broker takes."""

import json
import ssl
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from tests.kafka.broker import SCOPE, USER

CLIENT, SECRET = "stream app", "s3cret:with+signs/%20"


class TokenServer(ThreadingHTTPServer):
    def __init__(self, lifetime=3600, authority=None):
        """With an authority, it speaks TLS."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lifetime, self.secret, self.forms, self.tokens = lifetime, SECRET, [], []
        self.answer = None
        """A status and a body, to give in place of its own."""
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.server_port}/token"
        self.settings = {"token_url": self.url, "client_id": CLIENT, "client_secret": SECRET, "scope": SCOPE}
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def grant(self, authorization, form):
        self.forms.append(form)
        if self.answer:
            return self.answer
        client = list(map(unquote_plus, b64decode(authorization.removeprefix("Basic ")).decode().split(":")))
        if client != [CLIENT, self.secret]:
            return 401, {"error": "invalid_client", "error_description": f"{client[-1]} is not its secret"}
        claims = {"sub": USER, "scope": form.get("scope", "none"), "exp": time.time() + self.lifetime}
        parts = (
            urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in ({"alg": "none"}, claims)
        )
        self.tokens.append(".".join([*parts, ""]))
        return 200, {"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": self.lifetime}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        status, body = self.server.grant(self.headers["Authorization"], form)
        self.send_response(status)
        self.send_header("Location", self.server.url)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_GET = do_POST

    def log_message(self, *words):
        pass
