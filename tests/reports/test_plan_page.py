import re

import numpy as np
import onnx
import pytest
from onnx_models import floats, graph_of, model_of, node
from processes import python
from selenium.webdriver import Keys

import niello
from niello.ir import dims
from niello.reports import roofline

MARKUP = "</pre></template></script><img src=x onerror=alert(1)>\"'&amp; {{ 7 * 7 }}"
FEEDS = {"x": floats(64, 32)}


def residual(first="first", x="x"):
    """Three products, the last of which also reads the first."""
    nodes = [
        onnx.helper.make_node("MatMul", [x, "w"], ["a"], name=first),
        node("MatMul", "a w", "b", name="block/second"),
        node("Relu", "b", "c", name="block/relu"),
        node("MatMul", "c w", "d", name="third"),
        node("Add", "d a", name="skip"),
    ]
    return model_of(nodes, {x: (np.float32, ["rows", 32])}, {"w": floats(32, 32)})


def texts(elements):
    return [element.text for element in elements]


def edges(find):
    return {(int(x.get_attribute("data-from")), int(x.get_attribute("data-to"))) for x in find(".edges path")}


def test_it_draws_each_launch_with_its_edges_and_shares(visit):
    explanation = niello.load(residual()).explain(FEEDS)
    find = visit(explanation.html())
    assert texts(find(".rows .pill")) == ["input", "matmul", "matmul", "matmul", "output"]
    assert edges(find) == {(0, 1), (1, 2), (2, 3), (1, 3), (3, 4)}
    total = sum(kernel.seconds for kernel in explanation.kernels)
    for row, kernel, names in zip(find(".launch"), explanation.kernels, ["first", "second, relu", "third, skip"]):
        for expected in (names, kernel.config, "float32[64, 32]", f"{kernel.seconds / total:.1%}"):
            assert expected in row.text
    assert all(re.fullmatch(r"\d+%\s+(compute|memory)", text) for text in texts(find(".peak")))


def test_each_stage_is_a_click_away(visit):
    explanation = niello.load(residual()).explain()
    find = visit(explanation.html())
    find(".launch")[0].send_keys(Keys.ARROW_DOWN)
    assert texts(find("#details code")) == ["block/second", "block/relu"]
    stages = texts(find("#stages button"))
    assert stages == ["signature", "payload", "schedule", "scheduled", "llvm", "asm"]
    for number, stage in enumerate(stages):
        find("#stages button")[number].click()
        listing = find("#listing")[0].get_property("textContent")
        assert f"// kernel 1: matmul {explanation.kernels[1].config}\n{listing}" in explanation.ir(stage)
        assert len(listing) > 100
    find("[data-row=model]")[0].click()
    find("#stages button")[1].click()
    assert find("#listing")[0].get_property("textContent") == explanation.ir("optimized")


@pytest.mark.parametrize("in_notebook", [False, True])
def test_names_stay_text(visit, browser, in_notebook):
    explanation = niello.load(residual(MARKUP, MARKUP)).explain({MARKUP: FEEDS["x"]})
    explanation.title = MARKUP
    find = visit(explanation._repr_html_() if in_notebook else explanation.html())
    if in_notebook:
        browser.switch_to.frame(0)
    find(".launch")[0].click()
    assert texts(find("h1, #details code")) == [MARKUP, MARKUP]
    find("[data-row=model]")[0].click()
    assert MARKUP in find("#listing")[0].text
    assert not find("img, [src], [href]")


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_branch_and_a_size_that_depends_on_data(visit, device):
    branches = {
        f"{side}_branch": graph_of([node(op, "x", side, name=side)]) for side, op in [("then", "Neg"), ("else", "Exp")]
    }
    nodes = [node("If", "flag", "z", **branches), node("NonZero", "z")]
    feeds = {"flag": np.array(True), "x": floats(8)}
    find = visit(niello.load(model_of(nodes, feeds), device=device).explain(feeds).html())
    rows = texts(find(".rows .row"))
    then, other, switch = (next(k for k, x in enumerate(rows) if word in x) for word in ("then", "else", "switch"))
    assert {(then, switch), (other, switch), (switch, switch + 1)} <= edges(find)
    assert "not run" in rows[other] and "not run" not in rows[then]


def test_a_model_whose_file_has_gone_is_still_drawn(tmp_path):
    onnx.save(residual(), tmp_path / "m.onnx")
    model = niello.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").unlink()
    assert "block/relu" in model.explain().html()


def test_the_command_writes_a_page_for_an_mlir_module(visit, tmp_path):
    source, page = tmp_path / "m.mlir", tmp_path / "report.html"
    source.write_text("""
        func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {
          %b = linalg.exp ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) -> tensor<4xf32>
          return %b : tensor<4xf32>
        }""")
    assert python("-m", "niello", "explain", source, "--html", page).returncode == 0
    find = visit(page.read_text(encoding="utf-8"))
    assert texts(find(".rows .pill")) == ["input", "mlir", "output"]
    assert "linalg.exp" in find("#listing")[0].text


def test_a_shared_view_does_not_list_an_operator_twice():
    nodes = [node("MatMul", f"x {w}", f"x{w}", name=f"times {w}") for w in "ab"]
    nodes += [node("Div", f"x{w} two", f"y{w}", name=f"halve {w}") for w in "ab"]
    constants = {"a": floats(32, 32), "b": floats(32, 32) + 1, "two": np.float32(2)}
    model = niello.load(model_of(nodes, {"x": floats(2, 8, 32)}, constants, "ya yb"))
    assert sorted(x.ops for x in model.explain().kernels) == [("times a", "halve a"), ("times b", "halve b")]


def test_work_is_counted_from_shapes():
    product = niello.load(residual()).signatures[0]
    assert dims.evaluate(sum(map(roofline.product_flops, product.nodes)), {"n0": 5}) == 2 * 5 * 32 * 32
    assert roofline.bytes_moved(product, {"n0": 5}) == 4 * (5 * 32 + 32 * 32 + 5 * 32)
    lookup = model_of([node("Gather", "table ids")], {"ids": np.zeros(3, np.int64)}, {"table": floats(1000, 16)})
    assert roofline.bytes_moved(niello.load(lookup).signatures[0], {}) == 3 * 8 + 2 * 3 * 16 * 4
