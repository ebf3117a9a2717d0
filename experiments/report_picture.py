"""Draw docs/report.png, the README's picture, from a real report. It needs Chromium."""

import os
import subprocess
import tempfile
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_breast_cancer

import jclf
from jclf import report

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "report.png"
WIDTH, HEIGHT, CUT = 860, 800, 695

if __name__ == "__main__":
    table = load_breast_cancer(as_frame=True)
    frame = table.data.assign(diagnosis=table.target_names[table.target])
    results = jclf.sweep(jclf.Dataset(frame, "diagnosis", name="Breast cancer, Wisconsin"), seeds=3)
    with tempfile.TemporaryDirectory() as folder:
        page, shot = Path(folder, "report.html"), Path(folder, "shot.png")
        page.write_text(report.to_html(results), "utf-8")
        options = ["--headless", "--hide-scrollbars", "--disable-background-networking", f"--user-data-dir={folder}"]
        options += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium has no sandbox for root.
        options += [f"--window-size={WIDTH},{3 * HEIGHT}", f"--screenshot={shot}"]
        subprocess.run(["chromium", *options, page.as_uri()], check=True, capture_output=True)
        picture = Image.new("RGB", (2 * WIDTH, HEIGHT), "white")
        with Image.open(shot) as whole:
            picture.paste(whole.crop((0, 0, WIDTH, CUT)), (0, 0))
            picture.paste(whole.crop((0, CUT, WIDTH, CUT + HEIGHT)), (WIDTH, 0))
        picture.quantize(128).save(PICTURE, optimize=True)
