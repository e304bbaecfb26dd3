"""Runs the code of the README, CONTRIBUTING and every page under docs/.

A page's `python` blocks and the `niello` lines of its `sh` blocks run in order as one script, in a folder with the
files that `users_files` writes. A block that begins `# name.py` is saved under that name instead. A line that ends in
`# -> text` must print that text.
"""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import floats, model_of, node
from processes import python, run_script

import niello
from niello.cli import app
from niello.loading import locate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(printf .* \| )?niello ")
RUNNER = """
import runpy, subprocess, sys

sys.path.insert(0, ".")
command = f"niello() {{ '{sys.executable}' -m niello \\"$@\\"; }}; "
runpy.run_path("page.py", {"shell": lambda line: subprocess.run(command + line, shell=True, check=True)}, "__main__")
"""
PUBLIC_MODULES = [
    "",
    ".algorithms",
    ".graphblas",
    ".graphblas.io",
    ".llm",
    ".mlir",
    ".onnx",
    ".ray",
    ".stablehlo",
    ".torch",
    ".tuning",
    ".webnn",
]
MATMUL = """
func.func @f(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}"""


def named(page):
    return page.name


def users_files(folder):
    nodes = [node("MatMul", "x w", "h", name="dense"), node("Relu", "h", name="activate")]
    onnx.save(model_of(nodes, {"x": (np.float32, ["batch", 16])}, {"w": floats(16, 16)}), folder / "model.onnx")
    np.savez(folder / "in.npz", x=floats(2, 16))
    (folder / "f.mlir").write_text(MATMUL)
    (folder / "citations.mtx").write_text("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n3 2\n")
    (folder / "cast.csv").write_text('source,target,weight\n"Lee, Bo",Ann,2\nAnn,Kim,1\n')


def script_of(text):
    """Its lines have the numbers that they have on the page. Also the files that the page saves, by name."""
    lines, files = [], {}
    for block in BLOCK.finditer(text):
        language, code = block[1], textwrap.dedent(block[2])
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        if saved := re.match(r"# (\w+\.py)\n", code):
            files[saved[1]] = code
        elif language == "python":
            lines += code.splitlines()
        elif language == "sh":
            lines += [f"shell({line!r})" if COMMAND.match(line) else "" for line in code.splitlines()]
        else:
            assert not re.search(r"^(\$ )?niello ", code, re.MULTILINE), "a command belongs in an `sh` block"
    return "\n".join(lines), files


@pytest.mark.parametrize("page", [x for x in PAGES if script_of(x.read_text("utf-8"))[0].strip()], ids=named)
def test_its_code_runs(page, tmp_path, monkeypatch, unavailable):
    script, files = script_of(page.read_text("utf-8"))
    for address in set(re.findall(r"hf://[\w./-]+", script)):
        try:
            locate(address, kind="any")
        except FileNotFoundError as error:
            unavailable(str(error))
    users_files(tmp_path)
    for name, code in {**files, "page.py": script}.items():
        (tmp_path / name).write_text(code, "utf-8")
    monkeypatch.chdir(tmp_path)
    # What a page tunes must not reach the perf-db of other tests.
    cache = {"NIELLO_CACHE_DIR": str(tmp_path / "cache")} if re.search(r"\btune\b|perfdb|PerfDb", script) else {}
    process = python("-c", RUNNER, **cache)
    assert process.returncode == 0, process.stderr
    assert set(re.findall(r"# -> (.*)", script)) <= set(process.stdout.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_its_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("suffix", PUBLIC_MODULES)
def test_the_reference_names_all_that_is_exported(suffix):
    names = importlib.import_module(f"niello{suffix}").__all__
    if not suffix:
        names = [*names, *(name for name, _ in inspect.getmembers(niello.Model) if not name.startswith("_"))]
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_a_subpackage_is_imported_on_first_use():
    script = "import sys, niello; print('niello.webnn' in sys.modules, niello.webnn.__name__, hasattr(niello, 'other'))"
    assert run_script(script) == "False niello.webnn False"


def test_every_command_is_described():
    page = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    names = [x.name or x.callback.__name__ for x in app.registered_commands] + [x.name for x in app.registered_groups]
    assert [name for name in names if f"`niello {name}" not in page] == []
