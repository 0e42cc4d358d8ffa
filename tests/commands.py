"""Runs `stream-app`, in this process or in one of its own."""

import os
import subprocess
import sys

from click.testing import CliRunner

from stream_app.cli.main import main

COMMAND = [sys.executable, "-c", "from stream_app.cli.main import main; main()"]


def run(*arguments, stdin=None, **variables):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, variables, catch_exceptions=False)


def run_expecting(*arguments, status=0, **options):
    result = run(*arguments, **options)
    assert result.exit_code == status, result.output
    return result


def run_process(*arguments, cwd=None, **variables):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=120)


def environment(**more):
    """Less whatever would change the settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("STREAM_APP_")} | more
