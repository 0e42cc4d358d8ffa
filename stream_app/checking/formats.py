"""Tells when records are in another format than they are read as."""

from stream_app.events.formats import likeliest_format
from stream_app.files.events import Slice
from stream_app.settings.rules import Rules


def format_problem(piece: Slice, rules: Rules, is_topic: bool = False) -> str | None:
    if likeliest_format(piece.records, rules, [piece.format]):
        return None
    likely = likeliest_format(piece.records, rules)
    if likely is None:
        return None
    remedy = f'set format = "{likely}" for it in [[sources]]' if is_topic else f"pass --format {likely}"
    return f"{piece.origin} is read as {piece.format}, but looks like {likely}: {remedy}"
