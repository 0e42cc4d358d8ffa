"""Where to listen, and who may call: `[http]`."""

from stream_app.settings.section import Section


class HttpSettings(Section):
    bind: str = "127.0.0.1:6066"
