"""Run the lessons from clean kernels, and save their new outputs in place.

python -m scripts.run_course [NOTEBOOK ...]
"""

import argparse
import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tutorials.course.notebooks import LESSONS, TUTORIALS


def execute(notebook: nbformat.NotebookNode) -> None:
    """Fill in the outputs, and nothing that would differ from one run or machine to the next."""
    NotebookClient(
        notebook,
        resources={"metadata": {"path": TUTORIALS}},
        timeout=600,
        record_timing=False,
        coalesce_streams=True,
    ).execute()
    notebook.metadata["language_info"] = {"name": "python"}


def main() -> None:
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # a first download would be saved as a widget
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=LESSONS, help="by default, all")
    for path in parser.parse_args().notebooks:
        print(path.name, flush=True)
        notebook = nbformat.read(path, as_version=4)
        execute(notebook)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
