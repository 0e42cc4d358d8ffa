"""Stands in for one of Slack's incoming webhooks, on loopback, and refuses what its docs say that Slack would."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "/services/T000/B000/s3cr3t"


class MockWebhook:
    def __init__(self, *answers):
        """`answers` are the statuses of the first posts, each with its headers."""
        self.messages, self.attempts, answers = [], 0, list(answers)
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                webhook.attempts += 1
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, headers = answers.pop(0) if answers else (200, {})
                if self.headers["Content-Type"] != "application/json" or not 0 < len(message.get("text", "")) <= 4_000:
                    status = 400
                if status == 200 and self.path == SECRET:
                    webhook.messages.append(message)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{SECRET}"

    @property
    def text(self):
        return "\n\n".join(message["text"] for message in self.messages)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
