"""Numbers and times, rounded for people."""

from stream_app.times import DAY, HOUR, MINUTE, SECOND, format_time


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(ms: float) -> str:
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"))
    size, unit = next((each for each in units if ms >= 2 * each[0] or ms == each[0]), (SECOND, "second"))
    return counted(round(ms / size), unit)


def percent(part: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < part < 0.0005:
        return "<0.1%"
    if 0.99 < part < 1:
        return ">99%"
    return f"{part:.1%}" if 0 < part < 0.0995 else f"{part:.0%}"


def moment(ms: int) -> str:
    return format_time(ms)[:16].replace("T", " ") + " UTC"


def due(ms: int, now: int) -> str:
    return f"in {span(ms - now)}" if ms >= now + SECOND else "now"
