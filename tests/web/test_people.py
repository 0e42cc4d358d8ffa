"""Named keys, single sign-on, and the trail."""

import logging
import shlex
import tomllib
from base64 import b64encode

import pytest

from stream_app.changes.proposal import Author
from stream_app.changes.trail import KEPT_FOR, Act
from stream_app.errors import SettingsError
from stream_app.runners.local.folder import Folder
from stream_app.settings.load import load_settings
from stream_app.times import now_ms
from tests.manual import blocks
from tests.web.serving import ADMIN_KEY, KEYS, READ_KEY, WRITE_KEY, call, serving_folder
from tests.web.sign_on import oauth2_proxy, signed_in

CONFIG = {"pools": {"landing": {"slots": {"headline": {"lines": ["h1", "h2"]}}}}}
ROLES = ("write", "erase", "read", "edit", "admin")
NAMED = {role: {"role": role, "key": f"named-{role}-0123456789"} for role in ROLES}
PROXY_KEY = "proxy-0123456789abcdef"


def patch(url, holdout, query="", headers=(), key=None):
    body = {"pools": {"landing": {"holdout": holdout}}}
    return call(f"{url}/settings{query}", body, {"If-Match": "*", **dict(headers)}, "PATCH", key).status


def trail(url):
    acts = call(f"{url}/trail", key=READ_KEY).json["trail"]
    return [(act["action"], act["by"]["name"], act["by"]["credential"]) for act in acts]


def test_people_sign_in_through_a_real_proxy_as_the_manual_says(tmp_path):
    http = tomllib.loads(next(each for each in blocks("access.md", "toml") if "proxy_key" in each))["http"]
    with serving_folder(tmp_path, CONFIG, **http | KEYS | {"proxy_key": PROXY_KEY}) as (url, _):
        command = next(each for each in blocks("access.md", "sh") if each.startswith("oauth2-proxy"))
        command = command.replace("\\\n", "").replace("http://127.0.0.1:6066", url).replace("$PROXY_KEY", PROXY_KEY)
        with oauth2_proxy(shlex.split(command)[1:]) as proxy:
            reader, editor = signed_in(proxy, "bob@example.com"), signed_in(proxy, "Cy@example.com", ["x", "growth"])
            admin, stranger = signed_in(proxy, "ann@example.com"), signed_in(proxy, "ann@example.com.test")
            assert [call(f"{proxy}/", headers=each).status for each in ({}, stranger, reader)] == [403, 403, 200]

            posing = {"X-Forwarded-Email": "ann@example.com", "X-Forwarded-Groups": "growth"}
            assert [patch(proxy, 0.2, headers=each) for each in (reader, reader | posing, posing)] == [403] * 3
            refused = call(f"{proxy}/edit/pool?name=landing", b"action=archive", reader)
            assert refused.status == 403 and "bob@example.com may not change" in refused.json["error"]
            from_elsewhere = editor | {"Origin": "https://other.test"}
            assert call(f"{proxy}/edit/pool?name=landing", b"action=archive", from_elsewhere).status == 403
            assert call(f"{proxy}/edit/pool?name=landing", b"action=archive", editor | {"Origin": proxy}).status == 303
            assert patch(proxy, 0.2, "?author=ann@example.com", editor) == 200
            erasing = [call(f"{proxy}/forget", {"users": ["u1"]}, each).status for each in (editor, admin)]
            assert erasing == [403, 202]
            page = call(f"{proxy}/edit/history", headers=editor).body.decode()
            assert page.count("<bdi>Cy@example.com</bdi>") == 2 and page.count("<bdi>ann@example.com</bdi>") == 1

        assert call(f"{url}/", headers=posing).status == 401
        assert [patch(url, 0.3, headers=posing, key=key) for key in (None, WRITE_KEY, READ_KEY)] == [401, 403, 403]
        assert (
            trail(url)[:3]
            == [("erasure", "ann@example.com", "sign-on")] + [("change", "Cy@example.com", "sign-on")] * 2
        )


def test_the_proxys_key_opens_nothing_without_one_user_who_is_listed(tmp_path):
    people = {"proxy_key": PROXY_KEY, "readers": ["*@kit.example"], "write_key": WRITE_KEY}
    with serving_folder(tmp_path, CONFIG, **people) as (url, _):
        statuses = {
            "a@KIT.example": 200,
            "": 401,
            "a@x.test, a@kit.example": 401,
            "a@x.test@kit.example": 403,
            "a@\N{KELVIN SIGN}it.example": 403,
        }
        for user, status in statuses.items():
            assert call(f"{url}/pools", headers={"X-Forwarded-Email": user.encode()}, key=PROXY_KEY).status == status
        assert call(f"{url}/pools").status == 401


def test_each_named_key_has_its_role_and_is_revoked_alone(tmp_path):
    def can(url, role):
        key = NAMED[role]["key"]
        statuses = {
            "post": call(f"{url}/events", {"type": "outcome", "time": "2026-03-04", "visitor": "v"}, key=key).status,
            "read": call(f"{url}/pools", key=key).status,
            "change": patch(url, 0.2, "?dry_run=true", key=key),
            "erase": call(f"{url}/forget", {"users": ["u1"]}, key=key).status,
            "address": call(f"{url}/pools/landing/draw?visitor=v&key={key}").status,
        }
        return " ".join(deed for deed, status in statuses.items() if status < 300)

    with serving_folder(tmp_path, CONFIG, keys=NAMED) as (url, _):
        rights = ["post address", "post erase", "read address", "read change", "post read change erase"]
        assert [can(url, role) for role in ROLES] == rights
    with serving_folder(tmp_path, CONFIG, keys={role: NAMED[role] for role in ("write", "admin")}) as (url, _):
        assert [can(url, role) for role in ("edit", "admin")] == ["", rights[-1]]


def test_a_claimed_name_is_shown_as_that_and_never_replaces_a_known_one(tmp_path):
    with serving_folder(tmp_path, CONFIG, **KEYS, admin_key=ADMIN_KEY, keys=NAMED) as (url, _):
        assert patch(url, 0.2, "?author=<b>anyone", key=ADMIN_KEY) == 200
        posing = {"Authorization": "Basic " + b64encode(f"boss:{NAMED['edit']['key']}".encode()).decode()}
        assert patch(url, 0.3, "?author=boss", posing) == 200
        forged = {"action": {"type": "undo"}, "author": "ann", "credential": "sign-on"}
        assert call(f"{url}/settings/changes", forged, key=ADMIN_KEY).status == 200
        assert [by for _, *by in trail(url)[:3]] == [
            ["ann", "admin key"],
            ["edit", "named key"],
            ["<b>anyone", "admin key"],
        ]
        page = call(f"{url}/edit/history", key=ADMIN_KEY).body.decode()
        assert "unverified name &#34;&lt;b&gt;anyone&#34;" in page and "the key of edit" in page and "boss" not in page


def test_the_trail_has_every_erasure_and_export_in_the_log_too_and_no_id(tmp_path, caplog):
    caplog.set_level(logging.INFO, "stream_app")
    with serving_folder(tmp_path, CONFIG, **KEYS, keys=NAMED) as (url, _):
        assert patch(url, 0.2, key=NAMED["edit"]["key"]) == 200
        call(f"{url}/export?pool=landing", key=READ_KEY)
        call(f"{url}/forget", {"users": ["ann-7"], "visitors": ["phone-7", "laptop-7"]}, key=NAMED["admin"]["key"])
        call(f"{url}/events?format=segment", {"type": "delete", "userId": "bob-7"}, key=NAMED["erase"]["key"])
    acts = [("erasure", "erase", "named key"), ("erasure", "admin", "named key"), ("export", "", "read key")]
    acts.append(("change", "edit", "named key"))
    logged = [line.fields for line in reversed(caplog.records) if hasattr(line, "fields")]
    assert [(each["action"], each["author"], each["credential"]) for each in logged] == acts
    with serving_folder(tmp_path, CONFIG, **KEYS, keys=NAMED) as (url, _):
        assert trail(url)[:4] == acts
        page = call(f"{url}/edit/history", key=NAMED["edit"]["key"]).body.decode()
    for text in (page, caplog.text):
        assert "Asked to erase 1 user and 2 visitors" in text and "Exported the daily results of landing" in text
        assert not any(name in text for name in ("ann-7", "bob-7", "phone-7"))


def test_old_acts_leave_the_folder(tmp_path):
    now = now_ms()
    old, recent = (Act(now - KEPT_FOR + late, "export", "Exported", Author()) for late in (-1, 1))
    with Folder(tmp_path, create=True) as folder:
        for act in (old, recent, recent):
            folder.record(act)
        folder.tidy(now)
        assert folder.acts() == [recent, recent]


@pytest.mark.parametrize(
    ("http", "message"),
    [
        ({"keys": NAMED | {"twin": NAMED["read"]}}, "`keys.read` and `keys.twin` must differ"),
        ({"keys": {"ci": {"key": "short", "role": "read"}}}, "`keys.ci` must be 16 or more"),
        ({"keys": {"ci": {"key": PROXY_KEY, "role": "boss"}}}, "http.keys.ci.role: 'boss' is not one of admin"),
        ({"keys": {"ci": NAMED["read"]}}, "set http.write_key too"),
        (KEYS | {"proxy_key": WRITE_KEY}, "must differ"),
        (KEYS | {"editors": ["ann@example.com"]}, "http.proxy_key goes with"),
        (KEYS | {"proxy_key": PROXY_KEY}, "http.proxy_key goes with"),
        ({"readers": ["*example.com"]}, "is not an address"),
        ({"editors": ["group:growth"]}, "needs `proxy_groups_header`"),
    ],
)
def test_settings_that_would_not_do_what_they_say_are_refused(http, message):
    with pytest.raises(SettingsError, match=message):
        load_settings({"http": http}).http.check_safe_to_listen()


def test_named_keys_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("STREAM_APP_HTTP_KEYS", f'{{ ci = {{ role = "edit", key = "{PROXY_KEY}" }} }}')
    assert load_settings().http.keys["ci"].key.reveal() == PROXY_KEY
