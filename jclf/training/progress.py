"""How far long work has got: a bar for a person who is watching, and a few plain lines for a log."""

import sys
import threading
import time

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, total: int, shown: bool, activity: str = "Training") -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.total, self.done, self.lock = total, 0.0, threading.Lock()
        self.activity = activity
        self.logged, self.last_line = shown and not watched, time.monotonic()
        self.bar = tqdm(
            total=total,
            desc=activity,
            bar_format="{desc} {percentage:3.0f}%|{bar:30}| {elapsed} gone, {remaining} left",
            disable=not (shown and watched),
            delay=2,
            mininterval=1,
            smoothing=0,
            leave=False,
        )

    def advance(self, amount: float) -> None:
        with self.lock:
            self.done = min(self.total, self.done + amount)
            self.bar.update(self.done - self.bar.n)
            if self.logged and time.monotonic() - self.last_line >= SECONDS_BETWEEN_LINES:
                self.last_line = time.monotonic()
                print(f"{self.activity}: {self.done / self.total:.0%} done.", file=sys.stderr)

    def close(self) -> None:
        self.bar.close()
