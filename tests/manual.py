"""The manual's pages, for the tests that run their examples."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def page_path(page):
    """A page is known by its file's name, whichever folder it is in."""
    (path,) = DOCS.glob(f"*/{page}")
    return path


def page_text(page):
    return page_path(page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page_text(page), re.M | re.S)
