import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "graphblas.md").read_text()


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL), ids=["bfs", "operators"])
def test_the_examples_run(reference, example, capsys):
    exec(example, {})
    assert " entr" in capsys.readouterr().out
