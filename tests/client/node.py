"""Runs JavaScript in a real Node."""

import json
import subprocess
from pathlib import Path

from tests.deploy.tools import missing, tool

ROOT = Path(__file__).parents[2]
# The program gets its `input`, and may `pause()` for the test to act. It imports the client by the package's name.
_FRAME = """
import {{ createInterface }} from "node:readline";
import {{ follow, send, start }} from "stream-app-client";
const told = createInterface({{ input: process.stdin }})[Symbol.asyncIterator]();
const input = JSON.parse((await told.next()).value);
const pause = () => (console.log("paused"), told.next());
const until = async (check) => {{ while (!check()) await new Promise((resume) => setTimeout(resume, 10)); }};
const warnings = [];
console.warn = (warning) => warnings.push(warning);
console.log(JSON.stringify((await (async () => {{ {} }})()) ?? null));
process.stdin.destroy();
"""


def installed(package):
    """Skips the test, except in CI, unless `npm ci` has installed it."""
    if not (ROOT / "node_modules" / package).is_dir():
        missing(f"the npm package {package}")


class Node:
    def __init__(self, program, **values):
        command = [*tool("node"), "--input-type=module", "--eval", _FRAME.format(program)]
        self._process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps(values), file=self._process.stdin, flush=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()

    def paused(self):
        assert self._process.stdout.readline() == "paused\n"

    def resume(self):
        print(file=self._process.stdin, flush=True)

    def ask(self, **values):
        """Resumes with these as what `pause()` gives, and reads the line of JSON that the program then prints."""
        print(json.dumps(values), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def result(self):
        """What the program returns. It must then end by itself."""
        output = self._process.stdout.read()
        assert self._process.wait() == 0
        return json.loads(output)


def node(program, **values):
    with Node(program, **values) as running:
        return running.result()
