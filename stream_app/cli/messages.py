"""What the commands say on standard error."""

import sys

from stream_app.names import printable


def say(message: str) -> None:
    # Through `sys.stderr` as it is now, which the progress bar replaces in order to stay below the messages.
    print(printable(message), file=sys.stderr, flush=True)
