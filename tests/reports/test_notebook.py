from pathlib import Path

import nbclient
import nbformat
from processes import TIMEOUT

from benchmarks.exports import MINILM
from niello.loading import locate


def test_the_notebook_runs_and_draws(visit, browser, tmp_path, unavailable):
    try:
        locate(MINILM)
    except FileNotFoundError as error:
        unavailable(str(error))
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "inside.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=TIMEOUT, startup_timeout=TIMEOUT)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    model, search = (data["text/html"] for data in shown if "text/html" in data)

    find = visit(model)
    browser.switch_to.frame(0)
    assert [pill.text for pill in find(".launch .pill")].count("attention") == 6
    find = visit(search)
    browser.switch_to.frame(0)
    assert [key.text.split()[0] for key in find(".legend span")] == ["pull", "push"]
    assert (tmp_path / "search.json").exists()
