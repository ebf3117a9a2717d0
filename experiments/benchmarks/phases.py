"""`jclf` itself, which then writes to standard error how its time was spent, as one line of JSON."""

import atexit
import gc
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

SECONDS: dict[str, float] = defaultdict(float)


def timed(phase: str, function: Callable) -> Callable:
    def call(*arguments: Any, **options: Any) -> Any:
        began = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            SECONDS[phase] += time.perf_counter() - began

    return call


def on_compiling(event: str, seconds: float, **_: Any) -> None:
    SECONDS["compiling"] += seconds * event.endswith("backend_compile_duration")


def instrumented() -> Callable[[], None]:
    import jax

    from jclf.cli import app, study
    from jclf.readers import load
    from jclf.report import html

    jax.monitoring.register_event_duration_secs_listener(on_compiling)
    load.load, study._candidates = timed("reading", load.load), timed("reading", study._candidates)
    study.sweep, html.to_html = timed("sweep", study.sweep), timed("refit and report", html.to_html)
    return app.main


if __name__ == "__main__":
    gc.set_threshold(2_000_000)  # as the command does before its imports
    atexit.register(lambda: print(json.dumps(SECONDS), file=sys.stderr))
    timed("imports", instrumented)()()
