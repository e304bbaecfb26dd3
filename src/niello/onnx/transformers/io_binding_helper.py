"""From the type of a session's input or output, such as "tensor(float)", to those of other libraries."""

from typing import Any

from niello.onnx.element_types import BY_NAME, CODES


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return BY_NAME[ort_type].type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return CODES[BY_NAME[ort_type]]

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, BY_NAME[ort_type].name)
