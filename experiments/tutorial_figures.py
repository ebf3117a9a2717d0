"""Run docs/tutorial.md, and put the figures that its code draws beside it."""

import contextlib
import re
from pathlib import Path

if __name__ == "__main__":
    docs = Path(__file__).resolve().parents[1] / "docs"
    with contextlib.chdir(docs):
        exec("\n".join(re.findall(r"```python\n(.*?)```", (docs / "tutorial.md").read_text("utf-8"), re.DOTALL)), {})
