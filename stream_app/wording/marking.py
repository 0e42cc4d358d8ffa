r"""Emphasis and line breaks in a line's text. javascript/marking.ts reads the same marking.

>>> to_html("Ship *on Friday*\n<b>")
'Ship <em>on Friday</em><br>&#60;b&#62;'
>>> plain("Ship **now**, from 2*3 seats\\*")
'Ship now, from 2*3 seats*'
"""

import re

# A star that touches a word from outside is no mark, so footnotes and products stay as they are. Only ASCII makes
# a word here, since Chinese and Japanese have no spaces to put around a mark.
_EMPHASIS = re.compile(r"(?<![\w*\\])(\*\*?)(?![\s*])([^*]*[^\s*\\])\1(?![\w*])", re.ASCII)
_BREAK = re.compile(r"\r?\n")
_ESCAPES = {ord(character): f"&#{ord(character)};" for character in "&<>\"'"}


def to_html(text: str) -> str:
    """Its only elements are `em`, `strong` and `br`, with no attributes."""

    def emphasised(found: re.Match[str]) -> str:
        tag = "em" if found[1] == "*" else "strong"
        return f"<{tag}>{found[2]}</{tag}>"

    return _BREAK.sub("<br>", _EMPHASIS.sub(emphasised, text.translate(_ESCAPES)).replace("\\*", "*"))


def plain(text: str) -> str:
    """The words alone, in one row."""
    return _BREAK.sub(" ", _EMPHASIS.sub(r"\2", text).replace("\\*", "*"))
