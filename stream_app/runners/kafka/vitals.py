"""Notices a part of the worker that has stopped making progress."""

import time


class Vitals:
    def __init__(self) -> None:
        self._beats: dict[str, float] = {}

    def beat(self, part: str) -> None:
        """The part got something done, or has nothing to do. It is watched from its first beat on."""
        self._beats[part] = time.monotonic()

    def silent(self, seconds: float) -> list[str]:
        return [part for part, beat in self._beats.items() if time.monotonic() - beat > seconds]

    def excuse(self, seconds: float) -> None:
        """The whole process stood still for so long, through no fault of its parts."""
        self._beats = {part: min(beat + seconds, time.monotonic()) for part, beat in self._beats.items()}
