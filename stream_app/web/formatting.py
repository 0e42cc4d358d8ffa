"""Numbers and times, rounded for people."""

from stream_app.times import DAY, HOUR, MINUTE, SECOND, format_time


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(ms: float) -> str:
    units = ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"))
    size, unit = next((each for each in units if ms >= 1.95 * each[0] or ms == each[0]), (SECOND, "second"))
    return counted(round(ms / size), unit)


def percent(part: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < part < 0.0005:
        return "<0.1%"
    if 0.99 < part < 1:
        return ">99%"
    return f"{part:.1%}" if 0 < part < 0.0995 else f"{part:.0%}"


def chance(probability: float) -> str:
    """No amount of evidence makes one certain."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def moment(ms: int) -> str:
    return format_time(ms)[:16].replace("T", " ") + " UTC"


def ago(ms: int, now: int) -> str:
    return f"{span(now - ms)} ago" if now >= ms + SECOND else "just now"


def due(ms: int, now: int) -> str:
    return f"in {span(ms - now)}" if ms >= now + SECOND else "now"


def figure(value: float, sign: str = "") -> str:
    """To three digits, or whole."""
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"
