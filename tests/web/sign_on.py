"""A real oauth2-proxy, a provider of OpenID Connect that signs in whoever it is told to, and a browser's cookies."""

import json
import socket
import subprocess
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.deploy.tools import tool
from tests.waiting import eventually
from tests.web.serving import call
from tests.web.sites import hosting

_CLIENT = "stream-app"
_KEY = rsa.generate_private_key(65537, 2048)


def _encoded(data):
    return urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=").decode()


class _Provider(SimpleHTTPRequestHandler):
    """The code that it is asked to redeem is the claims themselves."""

    def log_message(self, *_):
        pass

    @property
    def issuer(self):
        return f"http://127.0.0.1:{self.server.server_port}"

    def do_GET(self):
        if self.path == "/keys":
            modulus = _encoded(_KEY.public_key().public_numbers().n.to_bytes(256))
            self._answer({"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "n": modulus, "e": "AQAB"}]})
        else:
            paths = {"issuer": "", "authorization_endpoint": "/in", "token_endpoint": "/token", "jwks_uri": "/keys"}
            self._answer({name: self.issuer + path for name, path in paths.items()})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        claims = json.loads(form["code"]) | {"iss": self.issuer, "aud": _CLIENT, "exp": int(time.time()) + 3600}
        signed = f"{_encoded({'alg': 'RS256'})}.{_encoded(claims)}"
        signature = _encoded(_KEY.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))
        self._answer({"access_token": "unused", "token_type": "Bearer", "id_token": f"{signed}.{signature}"})

    def _answer(self, document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


@contextmanager
def oauth2_proxy(options):
    """Yields its URL. `options` are the manual's, to which only what suits a test on loopback is added."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with hosting(handler=_Provider) as port:
        ours = {
            "http-address": address,
            "redirect-url": f"http://{address}/oauth2/callback",
            "oidc-issuer-url": f"http://127.0.0.1:{port}",
            "client-id": _CLIENT,
            "client-secret": "unchecked",
            "cookie-secret": "0123456789abcdef",
            "cookie-secure": "false",
        }
        command = [*tool("oauth2-proxy"), *options, *(f"--{name}={value}" for name, value in ours.items())]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:

            def answers():
                assert process.poll() is None
                with suppress(ConnectionError):
                    return call(f"http://{address}/ping").status == 200

            try:
                eventually(answers)
                yield f"http://{address}"
            finally:
                process.terminate()


def signed_in(proxy, email, groups=()):
    """The headers with which that person's browser calls from then on."""

    def cookies(answer):
        return {"Cookie": "; ".join(each.partition(";")[0] for each in answer.headers.get_all("Set-Cookie"))}

    started = call(f"{proxy}/oauth2/start")
    asked = dict(parse_qsl(urlsplit(started.headers["Location"]).query))
    claims = {"sub": "4711", "email": email, "email_verified": True, "groups": list(groups)}
    back = urljoin(asked["redirect_uri"], "?" + urlencode({"code": json.dumps(claims), "state": asked["state"]}))
    finished = call(back, headers=cookies(started))
    assert finished.status == 302, finished.body
    return cookies(finished)
