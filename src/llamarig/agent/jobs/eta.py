"""Estimates the time that is left from the recent rate of progress."""

import collections

FIRST_GUESS_SECONDS = 2
SAMPLE_SECONDS = 1
WINDOW_SECONDS = 30  # older samples are dropped, since a link's speed changes


class Pace:
    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, float]] = collections.deque()  # (time, share done)

    def seconds_left(self, now: float, share_done: float) -> float | None:
        """Records a sample, and returns the estimate, or None while there is too little to go by."""
        samples = self._samples
        if not samples or now - samples[-1][0] >= SAMPLE_SECONDS:
            samples.append((now, share_done))
        while len(samples) > 1 and now - samples[1][0] >= WINDOW_SECONDS:
            samples.popleft()
        began, share_then = samples[0]
        if now - began < FIRST_GUESS_SECONDS or share_done <= share_then:
            return None
        return (1 - share_done) * (now - began) / (share_done - share_then)
