"""Runs the notebooks again, and saves their outputs: python notebooks/refresh.py [NOTEBOOK...]"""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image
from traitlets.config import Config

HERE = Path(__file__).resolve().parent
NOTEBOOKS = sorted(HERE.glob("*.ipynb"))


def execute(notebook):
    """Fills in the outputs, and keeps nothing that tells of the machine or the time."""
    config = Config(KernelManager={"ip": "127.0.0.1"})
    client = NotebookClient(notebook, config=config, timeout=300, record_timing=False, coalesce_streams=True)
    client.execute(cwd=HERE)
    notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "image/png" in output.get("data", {}):
            output.data["image/png"] = smaller(output.data["image/png"])
    return notebook


def smaller(picture):
    """A chart needs few colours."""
    image, saved = Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB"), io.BytesIO()
    image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(saved, "PNG", optimize=True)
    return base64.b64encode(saved.getvalue()).decode()


if __name__ == "__main__":
    for path in sys.argv[1:] or NOTEBOOKS:
        nbformat.write(execute(nbformat.read(path, as_version=4)), path)
