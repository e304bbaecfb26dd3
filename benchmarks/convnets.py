"""Small networks with random weights, for the kinds of convolution that the published models lack."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import Sequential as Chain


class Joined(nn.ModuleList):
    def forward(self, x):
        return torch.cat([branch(x) for branch in self], 1)


def layer(channels, outputs, taps=3, stride=1, dilation=1, kind=nn.Conv2d):
    return Chain(kind(channels, outputs, taps, stride, taps // 2 * dilation, dilation), nn.ReLU())


def squeezenet():
    layers, channels = [layer(3, 64, stride=2)], 64
    for number, width in enumerate([16, 16, 32, 32, 48, 48, 64, 64]):
        layers += [nn.MaxPool2d(3, 2)] * (number in (0, 2, 4))
        layers += [layer(channels, width, 1), Joined([layer(width, 4 * width, 1), layer(width, 4 * width)])]
        channels = 8 * width
    return Chain(*layers, layer(channels, 1000, 1), nn.AdaptiveAvgPool2d(1))


def unet():
    def level(channels, width):
        down = Chain(layer(channels, width), layer(width, width))
        if width == 256:
            return down
        deeper = Chain(nn.MaxPool2d(2), level(width, 2 * width), nn.ConvTranspose2d(2 * width, width, 2, 2))
        return Chain(down, Joined([nn.Identity(), deeper]), layer(2 * width, width), layer(width, width))

    return Chain(level(3, 32), nn.Conv2d(32, 2, 1))


def c3d():
    a, b, c, d, e = (layer(*x, kind=nn.Conv3d) for x in [(3, 32), (32, 64), (64, 128), (128, 128), (128, 256)])
    return Chain(a, nn.MaxPool3d((1, 2, 2)), b, nn.MaxPool3d(2), c, d, nn.MaxPool3d(2), e, nn.AdaptiveAvgPool3d(1))


def deeplab():
    backbone = [layer(*x, stride=2) for x in [(3, 32), (32, 64), (64, 128)]]
    pyramid = Joined([layer(256, 128, 1), *(layer(256, 128, dilation=gap) for gap in (6, 12, 18))])
    head = layer(512, 128, 1), nn.Conv2d(128, 21, 1), nn.Upsample(scale_factor=8, mode="bilinear")
    return Chain(*backbone, layer(128, 256, dilation=2), pyramid, *head)


def decoder():
    widths = [(256, 256), (256, 128), (128, 64), (64, 32)]
    return Chain(*(Chain(nn.ConvTranspose2d(*x, 3, 2, 1, 1), nn.ReLU()) for x in widths), nn.Conv2d(32, 3, 3, 1, 1))


def export(name: str, shape: tuple[int, ...], path: Path) -> None:
    torch.manual_seed(0)
    network = globals()[name]().eval()
    for weight in (x for x in network.parameters() if x.ndim > 2):
        nn.init.kaiming_normal_(weight)  # With the usual weights, the activations would die away.
    example = torch.zeros(shape)
    torch.onnx.export(network, (example,), path, input_names=["x"], dynamo=False, dynamic_axes={"x": {0: "batch"}})
