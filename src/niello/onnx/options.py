"""ONNX Runtime's options. Most steer its optimiser, allocator or log, and do nothing here."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from niello.errors import InvalidStateError, UnsupportedError


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _set(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidStateError(f"the options have no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, kw_only=True)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    add_session_config_entry, get_session_config_entry = _Options._set, _Options._get

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The size stays free, and takes this value as well as any other."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"Niello cannot run the operators of {path}, which are native code for ONNX Runtime")


@dataclass(slots=True, kw_only=True)
class RunOptions(_Options):
    terminate: bool = False  # It stops a run from starting, but not one that has started.
    only_execute_path_to_fetches: bool = False

    add_run_config_entry, get_run_config_entry = _Options._set, _Options._get
