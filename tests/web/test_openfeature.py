"""OpenFeature's own providers, against a real service."""

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from tests.client.node import installed, node
from tests.web.serving import WRITE_KEY, call
from tests.web.sites import watched_service

FLAGS = "/ofrep/v1/evaluate/flags"
ODD = "café/home"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with watched_service(tmp_path_factory.mktemp("ofrep"), **{ODD: {"lines": {"only": {}}}}) as running:
        yield running


def undated(page):
    return page | {"token": page["token"].partition(".")[2], "impression": page["impression"] | {"time": None}}


def drawn(service, query="visitor=v1&device=mobile"):
    return undated(call(f"{service.url}/pools/landing/draw?{query}", key=WRITE_KEY).json)


def test_the_python_provider_gets_pages(service, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    api.set_provider(OFREPProvider(service.url, headers_factory=lambda: {"Authorization": f"Bearer {WRITE_KEY}"}))
    client, visitor = api.get_client(), EvaluationContext("v1", {"device": "mobile", "email": "v1@example.com"})
    service.favour("h1", "b1")
    details = client.get_object_details("landing", {}, visitor)
    assert (undated(details.value), details.reason, details.variant) == (drawn(service), "SPLIT", "h1|b1")
    assert call(f"{service.url}/events", details.value["impression"], key=WRITE_KEY).json["accepted"] == 1

    service.favour("h3", "b2")
    returning = EvaluationContext("v1", {"keep": details.value["token"], "eligible": ["h1", "h3", "b2"]})
    assert client.get_object_value("landing", {}, returning)["lines"] == ["h1", "b2"]
    assert client.get_object_value(ODD, {}, visitor)["lines"] == ["only"]
    failures = [client.get_object_details("landng", {}, visitor), client.get_object_details("landing", {})]
    assert [each.error_code for each in failures] == ["FLAG_NOT_FOUND", "TARGETING_KEY_MISSING"]
    api.clear_providers()


def test_the_javascript_providers_get_pages_singly_and_in_bulk(service):
    installed("@openfeature/ofrep-provider")
    program = """
    const server = await import("@openfeature/server-sdk"), web = await import("@openfeature/web-sdk");
    const { OFREPProvider } = await import("@openfeature/ofrep-provider");
    const { OFREPWebProvider } = await import("@openfeature/ofrep-web-provider");
    const options = { baseUrl: input.url, headers: [["X-API-Key", input.key]] };
    const visitor = { targetingKey: "v1", device: "mobile" };
    await server.OpenFeature.setProviderAndWait(new OFREPProvider(options));
    await web.OpenFeature.setProviderAndWait(new OFREPWebProvider(options), visitor);
    const found = [];
    for (const sdk of [server, web]) {
      const client = sdk.OpenFeature.getClient();
      const ask = (flag) => client.getObjectDetails(flag, {}, sdk === server ? visitor : undefined);
      found.push([(await ask("landing")).value, (await ask(input.odd)).value.lines, (await ask("landng")).errorCode]);
      await sdk.OpenFeature.close();
    }
    return found;
    """
    found = node(program, url=service.url, key=WRITE_KEY, odd=ODD)
    assert [(undated(page), *rest) for page, *rest in found] == [(drawn(service), ["only"], "FLAG_NOT_FOUND")] * 2


def test_a_bulk_answer_is_sent_again_only_if_it_has_changed(service):
    def ask(headers=None, **context):
        return call(service.url + FLAGS, {"context": {"targetingKey": "v1"} | context}, headers, key=WRITE_KEY)

    service.favour("h1", "b1")
    first = ask()
    known, tokens = (
        {"If-None-Match": first.headers["ETag"]},
        {each["key"]: each["value"]["token"] for each in first.json["flags"]},
    )
    assert (ask(known).status, ask(known, targetingKey="v2").status) == (304, 200)
    service.favour("h2", "b1")
    assert [each["variant"] for each in ask(known).json["flags"]] == ["only", "h2|b1"]
    assert [each["variant"] for each in ask(keep=tokens, eligible={ODD: []}).json["flags"]] == ["", "h1|b1"]


@pytest.mark.parametrize("unrelated", [True, 1, "yes", {"discount": True}, {"landing": False}])
def test_another_flags_attribute_of_the_same_name_changes_nothing(service, unrelated):
    question = {"context": {"targetingKey": "v1", "device": "mobile", "eligible": unrelated, "keep": unrelated}}
    single, bulk = (call(service.url + FLAGS + flag, question, key=WRITE_KEY).json for flag in ("/landing", ""))
    assert undated(single["value"]) == undated(bulk["flags"][1]["value"]) == drawn(service)


@pytest.mark.parametrize("flag", ["", "/landing"])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", "PARSE_ERROR"),
        (b"", "TARGETING_KEY_MISSING"),
        ({"context": {"targetingKey": ""}}, "TARGETING_KEY_MISSING"),
        ({"context": []}, "INVALID_CONTEXT"),
        ({"context": {"targetingKey": "undefined"}}, "INVALID_CONTEXT"),
    ],
)
def test_a_bad_request_gets_the_protocols_error(service, flag, body, code):
    answer = call(service.url + FLAGS + flag, body, key=WRITE_KEY)
    assert (answer.status, answer.json["errorCode"], answer.json.get("key", "")) == (400, code, flag[1:])
    assert call(service.url + FLAGS + flag, body).status == 401
