"""Whole steps of training (forward, backward and AdamW) under `torch.compile`, beside PyTorch's own ways.

`python -m benchmarks.training NAME...` picks some, also from the layers in `benchmarks.gnn`. `--default` adds the
default back end, which takes minutes.
"""

import argparse
import warnings
from collections.abc import Callable

import torch
from torch.nn import functional as F
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import gnn
from benchmarks.pytorch import THREADS, in_new_process, pretrained
from niello.cli import peers
from niello.cli.console import print_table

NAMES = "gcn", "sage", "gat", "minilm", "resnet18"
TOKENS, IMAGES = (8, 128), (8, 3, 224, 224)


class Classifier(torch.nn.Module):
    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        torch.manual_seed(0)
        if name == "minilm":
            self.body, self.head = pretrained(name)[0], torch.nn.Linear(384, gnn.CLASSES)
        else:
            config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
            self.body, self.head = transformers.ResNetModel(config), torch.nn.Linear(512, 1000)

    def forward(self, *inputs):
        return self.head(self.body(*inputs).pooler_output.flatten(1))


class Trainer:
    """Calling it takes a step."""

    def __init__(self, model: torch.nn.Module, inputs: tuple, **compiling) -> None:
        self.model, self.inputs = model.train(), inputs
        self.forward = torch.compile(model, **{"fullgraph": True, **compiling}) if compiling else model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
        self.labels = torch.arange(len(inputs[0])) % gnn.CLASSES

    def __call__(self) -> None:
        self.differentiate()
        self.optimizer.step()

    def differentiate(self) -> None:
        self.optimizer.zero_grad()
        F.cross_entropy(self.forward(*self.inputs), self.labels).backward()

    def gradient(self) -> torch.Tensor:
        self.differentiate()
        return torch.cat([x.grad.flatten() for x in self.model.parameters() if x.grad is not None])


def workload(name: str, scale: int) -> tuple[Callable[..., torch.nn.Module], tuple]:
    """What makes the model, and its inputs."""
    torch.manual_seed(0)
    if name in gnn.LAYERS:
        return lambda **options: gnn.TwoLayers(name, **options), gnn.inputs(name, scale)
    if name == "resnet18":
        return lambda: Classifier(name), (torch.randn(IMAGES),)
    return lambda: Classifier(name), (torch.randint(1000, 20000, TOKENS), torch.ones(TOKENS, dtype=torch.int64))


def gradient_errors(make: Callable[[], torch.nn.Module], inputs: tuple) -> str:
    """Niello's and eager's, as shares of the norm of eager's in float64. Dropout is off, since the masks would differ.

    A ReLU whose operand is 0 but for rounding passes on all of a gradient or none, so a large network has an error too.
    """
    wide = tuple(x.double() if x.is_floating_point() else x for x in inputs)
    trainers = Trainer(make(), inputs, backend="niello"), Trainer(make(), inputs), Trainer(make().double(), wide)
    for module in (module for trainer in trainers for module in trainer.model.modules()):
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    *found, exact = (trainer.gradient() for trainer in trainers)
    return " / ".join(f"{(gradient - exact).norm() / exact.norm():.0e}" for gradient in found)


def measure(name: str, arguments: argparse.Namespace) -> list[str]:
    """A row of the table. It needs a process of its own, in which no memory is left from another."""
    torch.set_num_threads(THREADS)
    warnings.filterwarnings("ignore")
    warnings.filterwarnings("error", message="Niello leaves")
    make, inputs = workload(name, arguments.scale)
    steps, memory = {"eager": Trainer(make(), inputs)}, "-"
    if name in gnn.LAYERS:
        steps["niello"] = Trainer(make(), inputs, backend="niello", dynamic=True)
        small = Trainer(steps["niello"].model, gnn.inputs(name, 8), backend="niello", dynamic=True)
        small()  # The compiler's own memory is not the model's.
        memory = " / ".join(f"{gnn.extra_megabytes(steps[way]):.0f}" for way in ("niello", "eager"))
    else:
        steps["niello"] = Trainer(make(), inputs, backend="niello")
    if name in gnn.ON_CSR:
        x, edge_index = inputs
        steps["csr"] = Trainer(make(**gnn.ON_CSR[name]), (x, to_torch_csr_tensor(edge_index, size=len(x))))
    if arguments.default:
        # With `fullgraph`, it fails to compile the backward pass of a graph attention.
        steps["default"] = Trainer(make(), inputs, backend="inductor", fullgraph=not name.startswith("gat"))
    for step in steps.values():
        step()
    seconds = peers.race(steps, arguments.rounds)
    cells = [gnn.beside(seconds, peer) for peer in ("eager", "default", "csr")]
    return [name, f"{seconds['niello'] * 1e3:.1f}", *cells, memory, gradient_errors(make, inputs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--scale", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--default", action="store_true")
    arguments = parser.parse_args()
    print(f"A step in ms, with {THREADS} threads and fullgraph=True. The graph is RMAT-{arguments.scale}.")
    header = ["model", "Niello", "eager", "default", "CSR, cached", "extra MB / eager's", "gradients' error / eager's"]
    print_table([header, *(in_new_process(measure, name, arguments) for name in arguments.names)])


if __name__ == "__main__":
    main()
