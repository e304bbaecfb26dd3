"""docs/onnx-operators.md is generated from the code. Run this file with Python to write it again."""

import textwrap
from pathlib import Path

from onnx import defs

from niello.onnx.fused import FUSED
from niello.onnx.importer import is_supported
from niello.onnx.operators import CONVERTERS

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"
INTRODUCTION = """# ONNX operators

`python tests/onnx_/test_operator_table.py` writes this page from the code. [ONNX models](onnx.md) gives the element
types and the limits.
"""


def page():
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    groups = {
        "Converted directly": set(CONVERTERS),
        "Inlined from the standard's definition": set(filter(is_supported, standard)) - set(CONVERTERS),
        "ONNX Runtime's fused operators": {".".join(filter(None, key)) for key in FUSED},
        "Not supported": {name for name in standard if not is_supported(name)},
    }
    sections = [
        f"## {title} ({len(names)})\n\n{textwrap.fill(', '.join(f'`{name}`' for name in sorted(names)), 120)}\n"
        for title, names in groups.items()
    ]
    return "\n".join([INTRODUCTION, *sections])


def test_the_table_of_operators_is_current():
    assert PAGE.read_text() == page(), f"run `python {__file__}`"


if __name__ == "__main__":
    PAGE.write_text(page())
