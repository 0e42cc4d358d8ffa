import pytest

from stream_app.events.native import Unusable
from stream_app.events.spellings import Numbers, read_lines
from stream_app.times import iso_time, parse_time


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("2026/03/04 14:05", None),
        ("2026-3-4 14:05:00 UTC", None),
        ("2026-03-04 15:05:00,000+0100", None),
        ("4 Mar 2026 14:05", None),
        ("04-Mar-26 2:05 PM", None),
        ("March 4th, 2026 at 2:05\u202fp.m.", None),
        ("Wed, 04 Mar 2026 09:05:00 -0500", None),
        ("2026-03-04 06:05:00.000 -0800", None),
        ("2026-03-04 14:05:00.000 Z", None),
        ("2026-03-04 15:05:00 +0100 CET", None),
        ("Wed Mar 04 2026 15:05:00 GMT+0100 (Central European Standard Time)", None),
        ("04.03.2026 14:05", "dmy"),
        ("3/4/26 2:05:00 PM", "mdy"),
        ("4 March 2026, 14:05", "mdy"),
    ],
)
def test_spellings_of_one_moment(text, order):
    assert parse_time(iso_time(text, order)) == parse_time("2026-03-04T14:05Z")
    assert order or parse_time(text) == parse_time("2026-03-04T14:05Z")


def test_twelve_in_the_morning_is_midnight():
    assert iso_time("Mar 4, 2026 12:30 AM", None) == "2026-03-04T00:30:00Z"


@pytest.mark.parametrize("text", ["04/03/2026", "13/03/2026 10:00", "04.03.26"])
def test_day_and_month_are_never_guessed(text):
    with pytest.raises(ValueError, match="--date-order"):
        iso_time(text, None)


@pytest.mark.parametrize("text", ["46085.41", "1.77262E+12", "4 Mar 2026 14:05 EST", "soon", "4 Brumaire 2026"])
def test_what_is_no_date_is_left_to_be_rejected(text):
    with pytest.raises(ValueError, match="not an ISO 8601 time"):
        parse_time(iso_time(text, "dmy"))


@pytest.mark.parametrize(
    "text",
    ["h1|p 7", '["h1","p 7"]', "['h1', 'p 7']", '{h1,"p 7"}', '{"h1","p 7",NULL}', "[h1, p 7]", '[\n "h1",\n "p 7"\n]'],
)
def test_spellings_of_one_page(text):
    assert read_lines(text) == ["h1", "p 7"]


@pytest.mark.parametrize("text", ['{"headline": "h1"}', "{h1", "{{a},{b}}", "[[1]]"])
def test_what_is_no_page(text):
    with pytest.raises(Unusable, match="neither like"):
        read_lines(text)


def read(text, *others):
    numbers = Numbers()
    numbers.note([text, *others])
    return numbers.read(text)


@pytest.mark.parametrize(
    "text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\u00a0234,5", "1'234.5", "+1.2345E3", "\uff11234.5"]
)
def test_spellings_of_one_number(text):
    assert read(text) == 1234.5


def test_the_column_decides_what_one_number_cannot():
    assert (read("1,234", "2.5"), read("1,234", "2,5"), read("1.234", "2,5"), read("1.234")) == (
        1234,
        1.234,
        1234,
        1.234,
    )
    for others in ((), ("2.5", "2,5")):
        with pytest.raises(Unusable, match="two ways"):
            read("1,234", *others)


@pytest.mark.parametrize("text", ["NaN", "#DIV/0!", "about 3", "1,23,4", "12%"])
def test_what_is_no_number(text):
    with pytest.raises(Unusable, match="not a number"):
        read(text)
