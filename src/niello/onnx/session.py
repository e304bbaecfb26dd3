"""A model behind the interface of ONNX Runtime's session. Like a warm start, it does without the `onnx` package."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from niello.engine.model import Model, TensorInfo, compile_model
from niello.errors import ArgumentError, InvalidStateError, NielloError, ShapeError, UnsupportedError
from niello.ir.dtypes import Array
from niello.loading import load
from niello.onnx.element_types import NAMES
from niello.onnx.header import Header, ModelMetadata, NodeArg
from niello.onnx.leniency import NamesApart, Shapes, admitting
from niello.onnx.options import RunOptions, SessionOptions
from niello.onnx.source import Redeclared
from niello.onnx.values import IOBinding, OrtValue
from niello.runtime.tensor import Tensor

if TYPE_CHECKING:
    import onnx

PROVIDER = "CPUExecutionProvider"
_FOR_ITS_OPTIMISER = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
_MOST_REDECLARED = 8


class InferenceSession:
    """Takes what `niello.load` takes. Of ONNX Runtime's `sess_options`, only `intra_op_num_threads` counts."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | onnx.ModelProto,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        **others: Any,
    ) -> None:
        if unknown := others.keys() - _FOR_ITS_OPTIMISER:
            warnings.warn(f"a session has no use for the argument {min(unknown)!r}", stacklevel=2)
        if getattr(sess_options, "optimized_model_filepath", ""):
            raise UnsupportedError("Niello writes no optimised ONNX file; `niello compile` saves a compiled model")
        self.set_providers(providers, provider_options)
        if threads is None:
            threads = max(int(getattr(sess_options, "intra_op_num_threads", 0)), 0) or None
        self._model = _load(path_or_bytes, device, threads)
        self._redeclared: dict[object, Model] = {}
        # Libraries read these two.
        self._sess_options = sess_options
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._notes = self._model._plan.notes if type(self._model) is Model else ""
        self._header = Header.from_notes(self._notes) if self._notes else Header()

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        declared = {x.name: x for x in self._header.declared}
        return [declared[name] for name in self._header.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return self._header.metadata

    def get_session_options(self) -> Any:
        return self._sess_options or SessionOptions()

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: object = None) -> None:
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
        if names and PROVIDER not in names:
            warnings.warn(f"Niello has none of the providers {names}; `device` says where a model runs", stacklevel=2)

    def disable_fallback(self) -> None:
        """There never is one."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, of which there is none."""
        return ""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """The named outputs in that order, or all of them if none is named."""
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names must be a list or None, not the string {output_names!r}")
        _check_not_terminated(run_options)
        if isinstance(input_feed, Mapping):
            given = input_feed.items()
            input_feed = {name: x._data if isinstance(x, OrtValue) else x for name, x in given if x is not None}
        outputs, names = self._run(input_feed), [] if output_names is None else list(output_names)
        if unknown := [name for name in names if name not in outputs]:
            raise ArgumentError(f"the model has no output {unknown[0]!r}, only {', '.join(map(repr, outputs))}")
        return [outputs[name] for name in names or outputs]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`callback` gets the outputs, `user_data`, and the text of any error, on another thread."""

        def work(feeds: Mapping[str, Any]) -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error) or repr(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        _check_not_terminated(run_options)
        iobinding._run(self._run)

    @property
    def _input_names(self) -> list[str]:
        return [*(x.name for x in self._model.inputs), *self._header.overridable]

    def _described(self, infos: Sequence[TensorInfo]) -> list[NodeArg]:
        """Free sizes go by the file's names for them."""
        declared = {x.name: x.shape for x in self._header.declared}
        used = {name for shape in declared.values() for name in shape}

        def shape(info: TensorInfo) -> list[int | str | None]:
            inferred = [name if name in used or not self._notes else None for name in info.shape]
            names = declared[info.name] if len(declared.get(info.name, ())) == len(info.shape) > 0 else inferred
            return [size if isinstance(size, int) else name for size, name in zip(info.shape, names)]

        return [NodeArg(x.name, NAMES.get(x.dtype, f"tensor({x.dtype})"), shape(x)) for x in infos]

    def _run(self, feeds: Mapping[str, Any], into: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
        try:
            return self._model.run(feeds) if into is None else self._model.run(feeds, into)
        except (ShapeError, ArgumentError):
            if not (self._notes and isinstance(feeds, Mapping) and (shapes := self._shapes_that_admit(feeds))):
                raise
        if (model := self._redeclared.get(key := tuple(shapes.items()))) is None:
            first = self._model
            model = compile_model(lambda: Redeclared(first._planner, shapes), *first._placement, first._allows_bfloat16)
            self._redeclared = dict([*self._redeclared.items(), (key, model)][-_MOST_REDECLARED:])
        return model.run(feeds, into)

    def _shapes_that_admit(self, feeds: Mapping[str, Any]) -> Shapes:
        """Those of all inputs, or none if the model's own would do as well."""
        own = {x.name: x.shape for x in self._model.inputs}
        declared = own | {x.name: tuple(x.shape) for x in self.get_overridable_initializers()}
        shapes = own | admitting(declared, {name: np.shape(feeds[name]) for name in declared if name in feeds})
        return {} if shapes == own else shapes


def _load(source: Any, device: str, threads: int | None) -> Model:
    try:
        return load(source, device=device, threads=threads)
    except ShapeError:
        with suppress(NielloError):  # The first error is in the model's own terms.
            return compile_model(lambda: NamesApart(source), device, threads)
        raise


def _check_not_terminated(options: RunOptions | None) -> None:
    if getattr(options, "terminate", False):
        raise InvalidStateError("the run was not started, because its options say to terminate")
