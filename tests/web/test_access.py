import socket
from base64 import b64encode
from urllib.parse import urlsplit

import pytest
from aiohttp.test_utils import make_mocked_request

from stream_app.errors import SettingsError
from stream_app.settings.http import HttpSettings
from stream_app.settings.load import load_settings
from stream_app.settings.section import read_section
from stream_app.web.access import Access
from stream_app.web.callers import Right
from stream_app.web.replies import Refusal
from stream_app.web.service import Health
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, WRITE_KEY, call, serving, serving_folder

CONFIG = {"pools": {"landing": {"slots": {"headline": {"lines": ["h1", "h2"]}}}}}
EVENT = {"type": "outcome", "time": "2026-03-04", "visitor": "v1"}
SITE = "https://www.example.com"
DRAW = "/pools/landing/draw?visitor=v1"
READS = ["/", "/metrics", "/pools", "/pools/landing", "/snapshots", "/account"]
READS += ["/pools/landing/agent", "/pools/landing/history"]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("keyed"), CONFIG, **KEYS, admin_key=ADMIN_KEY, origins=[SITE]) as (
        url,
        _,
    ):
        yield url


@pytest.fixture(scope="module")
def keyless(tmp_path_factory):
    with serving_folder(tmp_path_factory.mktemp("keyless"), CONFIG, origins=[SITE]) as (url, _):
        yield url


def basic(user, password):
    return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}


@pytest.mark.parametrize("path", READS)
def test_only_the_read_key_reads(keyed, path):
    assert [call(keyed + path, key=key).status for key in (None, WRITE_KEY, READ_KEY[:-1], READ_KEY)] == [401] * 3 + [
        200
    ]
    assert call(f"{keyed}{path}?key={READ_KEY}").status == 401
    assert call(keyed + path, headers=basic("anyone", READ_KEY)).status == 200
    assert call(keyed + path).headers["WWW-Authenticate"].startswith("Basic")


def test_only_the_write_key_posts_and_either_draws(keyed):
    assert [call(f"{keyed}/events", EVENT, key=key).status for key in (None, READ_KEY, WRITE_KEY)] == [401, 403, 200]
    assert [call(keyed + DRAW, key=key).status for key in (None, READ_KEY, WRITE_KEY)] == [401, 200, 200]
    assert call(f"{keyed}/events?key={WRITE_KEY}", EVENT).status == 200
    assert call(f"{keyed}/events", EVENT, basic(WRITE_KEY, "")).status == 200


@pytest.mark.parametrize("header", ["Basic", "Basic !", "Basic é", "Bearer é", "Bearer", READ_KEY, "Basic Og=="])
def test_a_malformed_credential_is_no_key(keyed, header):
    assert call(f"{keyed}/pools", headers={"Authorization": header}).status == 401


def test_the_write_key_learns_no_names_of_pools(keyed):
    answer = call(f"{keyed}/pools/landin/draw?visitor=v1", key=WRITE_KEY)
    assert answer.status == 404 and "landing" not in answer.json["error"]


def test_probes_need_no_key_but_their_reason_does(tmp_path):
    with serving_folder(tmp_path, **KEYS) as (url, service):
        assert call(f"{url}/health/ready").json == {"ready": True}
        service.health = lambda: Health(ready=False, reason="a secret path")
        assert call(f"{url}/health/live").status == 200
        assert (answer := call(f"{url}/health/ready")).status == 503 and answer.json == {"ready": False}
        assert call(f"{url}/health/ready", key=READ_KEY).json["reason"] == "a secret path"
        service.health = lambda: Health(live=False)
        assert [call(f"{url}/health/{probe}").status for probe in ("live", "ready")] == [503, 503]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": SITE + ".other.test"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.test:6066"},
        {"Host": "127.0.0.1.rebound.test"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_with_no_keys_only_this_machines_own_callers_get_in(keyless, headers):
    answers = [call(f"{keyless}/events", EVENT, headers), *(call(keyless + each, None, headers) for each in READS)]
    assert {answer.status for answer in answers} == {403}
    # A page may read only why its events are refused.
    assert [list(answer.json) for answer in answers if "Access-Control-Allow-Origin" in answer.headers] == [["error"]]
    assert not any("Access-Control-Allow-Origin" in answer.headers for answer in answers[1:])


@pytest.mark.parametrize("host", ["localhost:6066", "LOCALHOST", "127.0.0.1:8080", "[::1]:6066"])
def test_any_name_of_this_machine_will_do(keyless, host):
    assert call(f"{keyless}/pools", headers={"Host": host}).status == 200


def test_a_listed_site_posts_and_draws_but_never_reads(keyed):
    page = {"Origin": SITE, "Sec-Fetch-Site": "cross-site"}
    preflight = call(f"{keyed}/events", headers=page, method="OPTIONS")
    assert preflight.status == 204 and "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    answers = [preflight, call(f"{keyed}/events", EVENT, page, key=WRITE_KEY), call(keyed + DRAW, None, page)]
    assert [answer.status for answer in answers] == [204, 200, 401]
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in answers} == {SITE}
    assert call(f"{keyed}/pools", None, page, key=READ_KEY).status == 403
    assert call(f"{keyed}/events", EVENT, {"Origin": "https://other.test"}, key=WRITE_KEY).status == 403


def test_with_keys_it_works_behind_a_proxy(keyed):
    headers = {"Host": "copy.example.com", "X-Forwarded-For": "192.0.2.1"}
    assert call(f"{keyed}/pools", None, headers, key=READ_KEY).status == 200


def test_a_broken_request_is_not_logged(keyed, caplog):
    with socket.create_connection(("127.0.0.1", urlsplit(keyed).port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {READ_KEY}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert not caplog.records


@pytest.mark.parametrize(
    "http",
    [{"bind": "0.0.0.0:0"}, {"bind": "[::]:0", "read_key": READ_KEY}, {"write_key": WRITE_KEY}, {"origins": ["*"]}],
)
def test_it_refuses_to_be_open_to_others(http):
    with pytest.raises(SettingsError, match=r"set both http\.write_key and http\.read_key"):
        load_settings({"http": http}).http.check_safe_to_listen()
    load_settings({"http": http | KEYS}).http.check_safe_to_listen()


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ({"bind": "6066"}, "host:port"),
        ({"bind": "localhost:99999"}, "host:port"),
        ({"read_key": "hunter2"}, "16 or more"),
        ({"read_key": READ_KEY, "write_key": READ_KEY}, "must differ"),
        ({"read_key": READ_KEY, "admin_key": READ_KEY}, "`read_key` and `admin_key` must differ"),
        ({"admin_key": "hunter2"}, "16 or more"),
        ({"origins": [SITE + "/"]}, "as browsers send it"),
        ({"origins": [SITE + ":443"]}, "as browsers send it"),
        ({"origins": ["example.com"]}, "as browsers send it"),
    ],
)
def test_bad_settings_are_named_and_keys_are_not(http, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        load_settings({"http": http})
    assert "hunter2" not in str(refusal.value) and READ_KEY not in str(refusal.value)


def test_a_taken_port_is_one_clear_error(keyless):
    with pytest.raises(SettingsError, match="already in use"), serving(None, bind=urlsplit(keyless).netloc):
        pass


def test_the_admin_key_posts_reads_and_draws_but_never_from_an_address(keyed):
    assert {call(keyed + path, key=ADMIN_KEY).status for path in (*READS, DRAW)} == {200}
    assert call(f"{keyed}{DRAW}&key={ADMIN_KEY}").status == 401
    assert call(f"{keyed}/events", EVENT, key=ADMIN_KEY).status == 200


def test_refused_posts_and_draws_are_counted_by_cause():
    access = Access(read_section(HttpSettings, KEYS, "http"))
    for check, right, headers in [
        (access.check_site, Right.POST, {"Origin": "https://first.test"}),
        (access.check_site, Right.DRAW, {"Origin": "https://shop.test"}),
        (access.check_site, Right.READ, {"Origin": "https://other.test"}),
        (access.check_key, Right.POST, {}),
        (access.check_key, Right.READ, {}),
    ]:
        with pytest.raises(Refusal):
            check(make_mocked_request("POST", "/", headers), right)
    counted = {cause: (each.count, each.origin) for cause, each in access.refused.items()}
    assert counted == {"origin": (2, "https://shop.test"), "key": (1, "")}
