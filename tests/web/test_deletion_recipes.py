"""The manual's recipes for vendors' deletion requests, against a real service."""

import json
from http.server import SimpleHTTPRequestHandler

import pytest

from stream_app.stages.ids import hash_ids
from tests.client.node import Node
from tests.manual import blocks
from tests.web.serving import KEYS, WRITE_KEY, serving_folder
from tests.web.sites import hosting, replaced

ERASE_KEY = "erase-0123456789abcdef"


@pytest.fixture
def service(tmp_path):
    """Its URL, and the users whom its log was told to erase."""
    with serving_folder(tmp_path, **KEYS, erase_key=ERASE_KEY) as (url, front):
        erased, forget = [], front.forget

        async def noting(people):
            await forget(people)
            erased.extend(people.users)

        front.forget = noting
        yield url, erased


def test_segments_function_erases_retries_an_outage_and_reports_a_refusal(service):
    url, erased = service
    with hosting() as gone:
        pass
    tries = [(url, ERASE_KEY), (url, WRITE_KEY), (f"http://127.0.0.1:{gone}", ERASE_KEY)]
    program = f"""
        class RetryError extends Error {{}}
        {blocks("personal-data.md", "js")[0]}
        const told = ([host, eraseKey]) => onDelete({{ type: "delete", userId: "ann" }}, {{ host, eraseKey }});
        return Promise.all(input.tries.map((each) => told(each).then(() => "done", (error) => error.constructor.name)));
    """
    with Node(program, tries=tries) as node:
        assert node.result() == ["done", "Error", "RetryError"]
    assert erased == hash_ids(["ann"]).tolist()


class _Regulations(SimpleHTTPRequestHandler):
    def do_GET(self):
        def regulation(user, kind="suppress_with_delete", canceled=False):
            return {"regulationType": kind, "canceled": canceled, "attributes": {"userId": user}}

        first = [regulation("ann"), regulation("bob", "suppress"), regulation("cy", canceled=True)]
        pages = {
            "/v2/regulations": {"data": first, "paging": {"next": "/v2/regulations?after_cursor=a4"}},
            "/v2/regulations?after_cursor=a4": {"data": [regulation("di")], "paging": {}},
        }
        self.send_response(200 if self.headers["Authorization"] == "Bearer token" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(pages[self.path]).encode())


def test_rudderstacks_script_erases_those_on_every_page_who_asked_for_it(service, monkeypatch):
    url, erased = service
    monkeypatch.setenv("RUDDERSTACK_TOKEN", "token")
    monkeypatch.setenv("ERASE_KEY", ERASE_KEY)
    with hosting(handler=_Regulations) as port:
        hosts = {"https://api.rudderstack.com": f"http://127.0.0.1:{port}", "https://YOUR-HOST": url}
        exec(replaced(blocks("personal-data.md", "python")[0], hosts), {})
    assert erased == hash_ids(["ann", "di"]).tolist()
