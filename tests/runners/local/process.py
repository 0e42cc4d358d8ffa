"""`stream-app serve` as users run it."""

import json
import subprocess
import time
from pathlib import Path

import psutil

from tests.commands import COMMAND, environment
from tests.waiting import eventually
from tests.web.serving import call


class Server:
    """Starts `serve`, or another `command`, in `home` on a free port, with `home`/settings.toml."""

    def __init__(self, home, settings=None, command="serve", before=(), **variables):
        self.home = Path(home)
        self.config, self.data = self.home / "settings.toml", self.home / "stream-app-data"
        self._log = self.home / f"{command}-{time.monotonic_ns()}.log"
        if settings is not None:
            self.config.write_text(settings)
        arguments = [*before, *COMMAND, command, "--config", self.config, "--log-format", "json"]
        variables = environment(**{"STREAM_APP_HTTP_BIND": "127.0.0.1:0", **variables})
        with self._log.open("w") as log:
            self.process = subprocess.Popen(arguments, cwd=home, env=variables, stderr=log)
        try:
            self.url = eventually(self._listening)
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path, **options):
        answer = call(self.url + path, **options)
        assert answer.status == 200, answer.body
        return answer.json

    def post(self, events, **options):
        return self.get("/events", body=events, **options)

    def snapshots(self):
        return [json.loads(line) for line in call(f"{self.url}/snapshots").body.splitlines()]

    def observations(self):
        return sum(each["observations"] for each in self.snapshots() if each["kind"] == "weights")

    def processes(self):
        return [own := psutil.Process(self.process.pid), *own.children()]

    def processor_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self.processes())

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listening(self):
        assert self.process.poll() is None, self.log
        lines = [line for line in self.log.splitlines(keepends=True) if '"url"' in line and line.endswith("\n")]
        return lines and json.loads(lines[0])["url"]
