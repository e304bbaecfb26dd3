"""The numbers and names that ONNX gives to element types. A warm start has no `onnx` package to ask."""

from niello.ir import dtypes

_LISTED = [
    (1, "float", "float32"),
    (2, "uint8", "uint8"),
    (3, "int8", "int8"),
    (4, "uint16", "uint16"),
    (5, "int16", "int16"),
    (6, "int32", "int32"),
    (7, "int64", "int64"),
    (9, "bool", "bool"),
    (10, "float16", "float16"),
    (11, "double", "float64"),
    (12, "uint32", "uint32"),
    (13, "uint64", "uint64"),
    (16, "bfloat16", "bfloat16"),
    (17, "float8e4m3fn", "float8_e4m3fn"),
    (18, "float8e4m3fnuz", "float8_e4m3fnuz"),
    (19, "float8e5m2", "float8_e5m2"),
    (20, "float8e5m2fnuz", "float8_e5m2fnuz"),
    (21, "uint4", "uint4"),
    (22, "int4", "int4"),
    (23, "float4e2m1", "float4_e2m1fn"),
    (24, "float8e8m0", "float8_e8m0fnu"),
    (25, "uint2", "uint2"),
    (26, "int2", "int2"),
    (27, "float6e2m3", "float6_e2m3fn"),
    (28, "float6e3m2", "float6_e3m2fn"),
]

TYPES = {code: dtypes.storable(numpy_name) for code, _, numpy_name in _LISTED}
CODES = {dtype: code for code, dtype in TYPES.items()}
BY_NAME = {f"tensor({name})": TYPES[code] for code, name, _ in _LISTED}
NAMES = {dtype: name for name, dtype in BY_NAME.items()}
