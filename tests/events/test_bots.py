import os
import subprocess
import sys

import pytest

from stream_app.events.bots import is_bot
from tests.events.shapes import BROWSER, CRAWLER

ANDROID = "Mozilla/5.0 (Linux; Android 14; {}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0 Mobile Safari/537.36"


@pytest.mark.parametrize(
    "agent",
    [
        CRAWLER,
        BROWSER.replace("Chrome", "HeadlessChrome"),
        "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)",
        "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2; +https://openai.com/gptbot)",
        "facebookexternalhit/1.1",
        "Scrapy/2.11 (+https://scrapy.org)",
        "Sogou web spider/4.0",
        ANDROID.format("Nexus 5X Build/MMB29P") + " (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
        ANDROID.format("moto g power") + " Chrome-Lighthouse",
        ANDROID.format("Pixel 2; Storebot-Google/1.0"),
        "WhatsApp/2.23.20.0 A",
    ],
)
def test_robots(agent):
    assert is_bot(agent)


@pytest.mark.parametrize(
    "agent",
    [
        BROWSER,
        ANDROID.format("CUBOT P80"),
        ANDROID.format("ViewSonic IFP6550"),
        ANDROID.format("Pixel 8") + " SogouMobileBrowser/5.28",
        ANDROID.format("Pixel 8") + " Instagram 350.0 [FBAN/FB4A]",
        *map(ANDROID.format, ("PHONE1 Build/AP3A.240617.008; wv", "Butterfly 3", "Fever_Plus", "Sonic", "Expanse")),
        ANDROID.format("Pixel 8; wv") + " MetaIAB Facebook",
        ANDROID.format("Pixel 8; wv") + " WhatsApp/2.25.1",
        BROWSER + " Notion/4.2 Electron/33.2",
        "Podimo/4.1 build 9/iOS 18.1",
        *("analytics-node/6.2.0", "analytics-python/2.3.3", "posthog-python/3.7", "RudderLabs"),
        *("python-requests/2.32.3", "axios/1.7.7", "okhttp/4.12.0", "Go-http-client/2.0", "node-fetch/1.0", "curl/8.5"),
        "",
    ],
)
def test_people_and_the_servers_that_speak_for_them(agent):
    assert not is_bot(agent)


def test_an_outcome_is_a_robots_only_if_it_says_so():
    webhook = "Stripe/1.0 (+https://stripe.com/docs/webhooks)"
    assert (is_bot(webhook), is_bot(webhook, is_page=False), is_bot(CRAWLER, is_page=False)) == (True, False, True)


def test_only_the_start_of_a_huge_agent_is_read():
    assert not is_bot("Spider" * 200_000 + CRAWLER)


def test_the_list_is_read_under_any_locale():
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    program = "from stream_app.events.bots import is_bot; assert is_bot('bingbot/2.0')"
    subprocess.run([sys.executable, "-c", program], env=plain, check=True)
