"""The only steps of a GPU's plan that run on the host: links and local moves."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from niello.ir import dims
from niello.ir.primitives import Link, LocalMoves
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.device import CpuDevice
from niello.runtime.devices.gpu.buffers import Block
from niello.runtime.devices.gpu.memory import GpuMemory
from niello.runtime.plan import Job, Place, Step


def is_left_to_the_host(signature: Signature) -> bool:
    return isinstance(whole(signature.outputs[0]).op, Link | LocalMoves)


@dataclass(frozen=True)
class HostStep:
    step: Step
    sizes: Mapping[str, int]  # By the signature's names.

    def run(self, device: GpuMemory, blocks: Mapping[Place | int, Block]) -> float:
        """Returns the seconds that it took, with the copies."""
        start, signature = time.perf_counter(), self.step.kernel.signature
        count, nodes = len(signature.inputs), (*signature.inputs, *signature.outputs)
        arrays = [np.empty([dims.evaluate(dim, self.sizes) for dim in node.shape], node.dtype) for node in nodes]
        operands = [(blocks[place].handle, array) for place, array in zip(self.step.operands, arrays)]
        for handle, array in operands[:count]:
            if array.size:
                array[:] = np.frombuffer(device.connection.queue.read_buffer(handle, 0, array.nbytes), array.dtype)
        host = CpuDevice()
        host.submit([Job(host.load(self.step.kernel.as_stage(), ()).bind(self.sizes), arrays)], None)
        for handle, array in operands[count:]:
            if array.size:
                device.connection.queue.write_buffer(handle, 0, array)
        return time.perf_counter() - start
