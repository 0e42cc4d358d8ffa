"""The JavaScript client as users get it."""

import gzip
import json
import shutil
import subprocess

from tests.client.node import ROOT, installed
from tests.deploy.tools import tool
from tests.web.serving import KEYS, call, serving_folder

BUILT = (ROOT / "stream_app" / "web" / "built" / "client.js").read_bytes()
TYPED = """
import { follow, type Page } from "stream-app-client";
export const page: Page | null = (await follow({ url: "", pool: "landing" })).draw("v1");
// @ts-expect-error
follow({ url: "" });
"""


def output(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout


def test_the_built_client_is_that_of_the_sources():
    installed("esbuild")
    output(*tool("node"), "javascript/build.mjs", "--check")


def test_any_site_gets_the_client_with_no_key_in_about_6_kb(tmp_path):
    headers = {"Origin": "https://other.test", "Sec-Fetch-Site": "cross-site", "Accept-Encoding": "gzip"}
    with serving_folder(tmp_path, **KEYS) as (url, _):
        answer = call(f"{url}/client.js", headers=headers)
        assert gzip.decompress(answer.body) == call(f"{url}/client.js").body == BUILT and len(answer.body) < 6_300
        assert (answer.headers["Access-Control-Allow-Origin"], answer.headers.get_content_type()) == (
            "*",
            "text/javascript",
        )
        assert call(f"{url}/client.js", headers=headers | {"If-None-Match": answer.headers["ETag"]}).status == 304


def test_the_package_has_the_client_and_its_types_and_needs_nothing(tmp_path):
    (packed,) = json.loads(output(*tool("npm"), "pack", "--json", "--pack-destination", tmp_path))
    shutil.unpack_archive(tmp_path / packed["filename"], tmp_path, filter="data")
    (tmp_path / "node_modules").mkdir()
    package = (tmp_path / "package").rename(tmp_path / "node_modules" / packed["name"])
    assert "dependencies" not in json.loads((package / "package.json").read_text())
    exports = 'import("stream-app-client").then((client) => console.log(...Object.keys(client)))'
    assert output(*tool("node"), "--eval", exports, cwd=tmp_path) == b"follow html send start\n"

    installed("typescript")
    (tmp_path / "typed.mts").write_text(TYPED)
    output(ROOT / "node_modules/.bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "typed.mts", cwd=tmp_path)


def test_the_lock_file_names_no_registry():
    assert not [
        each for each in json.loads((ROOT / "package-lock.json").read_text())["packages"].values() if "resolved" in each
    ]
