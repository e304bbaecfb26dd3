"""The GPU kit's problems on this machine, beside PyTorch on the same GPU: `python -m benchmarks --device gpu`."""

import sys

import niello
from benchmarks.gpu_kit import race
from benchmarks.gpu_kit.problems import ROWS
from niello.runtime import devices


def main() -> None:
    try:
        target = devices.create("gpu").target
    except niello.DeviceError as error:
        sys.exit(str(error))
    sys.exit(race.main(target, [], list(ROWS), None, is_small=False))
