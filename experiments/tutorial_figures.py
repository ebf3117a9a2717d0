"""Run docs/tutorial.md, and put the figures that its code draws beside it."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

if __name__ == "__main__":
    docs = Path(__file__).resolve().parents[1] / "docs"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(re.findall(r"```python\n(.*?)```", (docs / "tutorial.md").read_text("utf-8"), re.DOTALL)), {})
        for figure in Path(folder).glob("tutorial-*.png"):
            shutil.copy(figure, docs)
