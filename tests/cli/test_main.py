import json
import subprocess
import sys

from tests.commands import run_process


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(tmp_path):
    event = {"type": "impression", "time": "2026-03-04", "pool": "café", "visitor": "v1", "lines": ["a"]}
    (tmp_path / "events.jsonl").write_text(json.dumps(event))
    done = run_process("replay", tmp_path / "events.jsonl", "--as-of", "2026-04-01", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout.split()[0]) == (0, r"caf\xe9")


def test_help_loads_no_numerical_library():
    program = "import sys; from stream_app.cli.main import main; main(['--help'], standalone_mode=False); "
    program += "sys.exit('numpy' in sys.modules)"
    assert (
        "replay" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    )
