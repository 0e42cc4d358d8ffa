"""Runs docs/guides/agent.md from top to bottom."""

import doctest
import re
import shlex

from matplotlib.image import imread

from tests.commands import run
from tests.manual import DOCS, page_text


def test_the_page_shows_what_its_examples_print(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(pycon|console)\n(.*?)^```", page_text("agent.md"), re.M | re.S)
    assert {language for language, _ in blocks} == {"pycon", "console"}
    names = {}
    for language, block in blocks:
        if language == "pycon":
            example = doctest.DocTestParser().get_doctest(block, names, "agent.md", "agent.md", 0)
            assert not doctest.DocTestRunner().run(example, clear_globs=False).failed
            names = example.globs
        else:
            for command, shown in re.findall(r"^\$ stream-app (.*)\n((?:[^$].*\n)*)", block, re.M):
                result = run(*shlex.split(command))
                assert (result.exit_code, result.output) == (0, shown)
    assert imread("agent.png").shape == imread(DOCS / "images/agent.png").shape
