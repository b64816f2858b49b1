"""The shapes of convolutions and matrix products in real networks: those that are fitted, and those held out.

The shipped rules are learnt from `FITTED`, which the manifest lists in `rule.cases`. Nothing may be tuned on, or
designed from, `HELD_OUT`. A held-out layer whose result has informed a change must move to the fitted ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

Shapes = Mapping[str, Sequence[tuple[int, ...]]]
"""These are the shapes of each network."""


@dataclass(frozen=True)
class Layer:
    network: str
    case: dict[str, int]


def _conv(
    network: str, images: int, cin: int, side: int, cout: int, taps: int, stride: int = 1, padding: int | None = None
) -> Layer:
    case = {"N": images, "Cin": cin, "H": side, "W": side, "Cout": cout, "KH": taps, "KW": taps}
    padding = taps // 2 if padding is None else padding
    return Layer(network, case | ({"padding": padding} if padding else {}) | ({"stride": stride} if stride > 1 else {}))


def _product(network: str, m: int, n: int, k: int, **layout: int) -> Layer:
    return Layer(network, {"M": m, "N": n, "K": k, **layout})


# Images, input channels, input side, output channels, filter side, and then stride and padding where they differ.
_CONVOLUTIONS = {
    "ResNet-50": [
        (1, 3, 224, 64, 7, 2), (32, 3, 224, 64, 7, 2), (1, 64, 56, 64, 3), (8, 64, 56, 64, 3), (32, 64, 56, 256, 1),
        (1, 64, 56, 256, 1), (8, 256, 56, 64, 1), (16, 256, 56, 128, 1), (8, 128, 56, 128, 3, 2), (1, 128, 28, 128, 3),
        (32, 128, 28, 128, 3), (8, 128, 28, 512, 1), (1, 512, 28, 128, 1), (8, 256, 56, 512, 1, 2),
        (16, 256, 28, 256, 3, 2), (8, 256, 14, 256, 3), (1, 256, 14, 256, 3), (32, 256, 14, 1024, 1),
        (1, 1024, 14, 256, 1), (4, 512, 28, 1024, 1, 2), (8, 1024, 14, 512, 1), (1, 512, 14, 512, 3, 2),
        (8, 512, 7, 512, 3), (1, 512, 7, 512, 3), (32, 512, 7, 512, 3), (8, 512, 7, 2048, 1), (1, 2048, 7, 512, 1),
        (32, 2048, 7, 512, 1), (8, 1024, 14, 2048, 1, 2), (8, 1024, 14, 256, 1), (8, 64, 56, 64, 1),
    ],
    "ResNet-18": [(4, 64, 56, 128, 3, 2), (16, 64, 56, 128, 1, 2), (1, 128, 28, 256, 3, 2), (8, 256, 14, 512, 3, 2)],
    "YOLOv8": [
        (1, 3, 640, 16, 3, 2), (8, 3, 640, 32, 3, 2), (1, 16, 320, 32, 3, 2), (4, 32, 320, 64, 3, 2),
        (1, 16, 160, 16, 3), (8, 32, 160, 32, 3), (1, 48, 160, 32, 1), (4, 96, 160, 64, 1), (1, 64, 160, 128, 3, 2),
        (1, 64, 80, 64, 3), (1, 32, 80, 32, 3), (8, 256, 80, 128, 1), (1, 128, 80, 256, 3, 2), (1, 128, 40, 128, 3),
        (4, 192, 40, 192, 3), (1, 768, 40, 256, 1), (1, 256, 20, 256, 3), (8, 288, 20, 288, 3), (1, 1024, 20, 512, 1),
        (1, 80, 80, 80, 1), (1, 256, 40, 80, 3),
    ],
    "YOLOv3 and v5": [
        (1, 3, 640, 32, 6, 2, 2), (1, 512, 13, 1024, 3), (1, 1024, 13, 255, 1), (4, 128, 52, 256, 3),
        (1, 256, 52, 255, 1),
    ],
    "Stable Diffusion U-Net": [
        (2, 4, 64, 320, 3), (2, 320, 64, 320, 3), (2, 320, 64, 320, 1), (2, 320, 64, 320, 3, 2), (2, 320, 32, 640, 3),
        (1, 640, 32, 640, 3), (2, 640, 32, 640, 3, 2), (2, 1280, 16, 1280, 3), (1, 640, 16, 1280, 3),
        (2, 1280, 8, 1280, 3), (2, 2560, 8, 1280, 3), (2, 2560, 16, 1280, 1), (2, 1920, 32, 640, 1),
        (1, 960, 64, 320, 3), (2, 320, 64, 4, 3), (1, 1280, 8, 1280, 1),
    ],
    "Stable Diffusion decoder": [
        (1, 4, 64, 512, 3), (1, 512, 64, 512, 3), (1, 512, 128, 512, 3), (1, 256, 256, 256, 3), (1, 512, 256, 256, 1),
        (1, 128, 512, 128, 3), (1, 128, 512, 3, 3), (1, 512, 64, 512, 1), (1, 128, 256, 3, 3), (1, 3, 512, 128, 3),
    ],
    "YOLOv8's heads, and its other sizes": [
        (1, 64, 40, 64, 3), (2, 80, 20, 80, 3), (1, 64, 20, 64, 1), (1, 128, 20, 128, 3), (1, 384, 20, 256, 1),
        (1, 128, 40, 128, 3, 2), (1, 32, 160, 64, 3, 2), (1, 3, 640, 80, 3, 2), (1, 80, 160, 80, 3),
        (1, 400, 160, 160, 1), (1, 160, 80, 160, 3), (1, 96, 80, 64, 1), (1, 3, 416, 16, 3), (1, 32, 104, 64, 3),
    ],
    "Diffusion models' first and last layers": [
        (1, 512, 64, 8, 3), (2, 320, 32, 4, 3), (1, 512, 32, 32, 3), (1, 4, 64, 4, 1), (1, 16, 128, 512, 3),
        (1, 16, 512, 16, 3), (1, 32, 256, 96, 3, 2), (2, 9, 64, 320, 3), (4, 128, 64, 3, 3), (1, 256, 256, 6, 3),
    ],
    "ViT": [(8, 3, 224, 768, 16, 16, 0), (1, 3, 224, 1024, 14, 14, 0), (16, 3, 224, 768, 32, 32, 0)],
}  # fmt: skip

# M, N and K.
_PRODUCTS = {
    "ViT": [
        (197, 2304, 768), (197, 768, 768), (197, 3072, 768), (1576, 2304, 768), (1576, 768, 3072), (788, 3072, 768),
        (6304, 768, 768), (257, 1024, 4096), (257, 3072, 1024), (2056, 4096, 1024), (577, 1024, 1024), (50, 3072, 768),
        (400, 768, 3072), (197, 1152, 384), (3152, 384, 1536), (1, 1000, 768), (197, 768, 3072),
        (197, 192, 192), (788, 192, 768),
    ],
    "BERT": [
        (128, 768, 768), (128, 3072, 768), (128, 768, 3072), (384, 1024, 1024), (384, 4096, 1024), (512, 768, 3072),
        (512, 2304, 768), (1024, 768, 768), (4096, 3072, 768), (3072, 1024, 4096), (64, 768, 768), (128, 30522, 768),
        (256, 1536, 384), (32, 3072, 768), (128, 512, 128), (384, 2, 1024), (16, 384, 384),
    ],
    "Llama": [
        (1, 4096, 4096), (1, 11008, 4096), (1, 4096, 14336), (1, 2048, 2048), (2, 1024, 4096), (4, 4096, 4096),
        (4, 8192, 2048), (8, 14336, 4096), (8, 4096, 11008), (8, 32000, 4096), (16, 4096, 4096), (16, 2048, 8192),
        (16, 13824, 5120), (24, 3072, 3072), (32, 11008, 4096), (32, 1024, 4096), (48, 5120, 5120), (64, 4096, 4096),
        (64, 4096, 14336), (100, 8192, 3072), (128, 4096, 4096), (128, 11008, 4096), (256, 2048, 5632),
        (512, 4096, 4096), (512, 14336, 4096), (512, 1024, 4096), (2048, 4096, 4096), (1000, 2048, 2048),
        (32, 4096, 4096), (1, 32000, 4096), (1, 512, 2048),
    ],
    "Stable Diffusion U-Net": [
        (8192, 320, 320), (4096, 2560, 320), (8192, 320, 1280), (2048, 640, 640), (1024, 5120, 640), (512, 1280, 1280),
        (256, 1280, 5120), (77, 320, 768), (154, 1280, 768), (2, 1280, 1280), (4096, 512, 4096),
    ],
    "ResNet": [(8, 1000, 2048), (64, 1000, 2048), (32, 1000, 512)],
}  # fmt: skip

# The same, with the weights transposed, as PyTorch stores them.
_TRANSPOSED_PRODUCTS = {
    "ViT": [(197, 2304, 768), (1576, 768, 3072)],
    "BERT": [(128, 768, 768), (512, 3072, 768)],
    "Llama": [(1, 4096, 4096), (4, 11008, 4096), (16, 2048, 2048), (64, 4096, 11008), (512, 4096, 4096)],
}

# Heads, queries, keys and a head's width. Each gives two products: the scores, and those times the values.
_ATTENTION = {
    "ViT": [(96, 197, 197, 64), (12, 197, 197, 64), (48, 50, 50, 64), (12, 577, 577, 64)],
    "BERT": [(12, 128, 128, 64), (64, 384, 384, 64), (192, 128, 128, 64), (12, 512, 512, 64), (24, 64, 64, 32)],
    "Llama": [
        (32, 512, 512, 128), (32, 1, 2048, 128), (32, 128, 128, 128), (64, 1, 300, 64), (16, 4, 4096, 128),
        (32, 16, 513, 128),
    ],
    "Stable Diffusion U-Net": [(16, 1024, 1024, 80), (16, 4096, 77, 40), (16, 256, 256, 160), (16, 256, 77, 160)],
}  # fmt: skip

# The held-out layers, in the same forms.
_HELD_OUT_CONVOLUTIONS = {
    "ResNet-34, -101 and wide": [
        (2, 3, 224, 64, 7, 2), (16, 64, 56, 64, 3), (4, 256, 56, 64, 1), (2, 128, 28, 512, 1), (16, 512, 28, 256, 1),
        (4, 256, 14, 256, 3), (16, 1024, 14, 256, 1), (4, 512, 7, 512, 3), (2, 128, 56, 128, 3, 2),
        (1, 512, 7, 2048, 1), (8, 128, 28, 256, 1, 2), (4, 1024, 7, 1024, 3),
    ],
    "YOLOv5, v8 and v3-tiny": [
        (1, 3, 640, 48, 3, 2), (2, 48, 320, 96, 3, 2), (1, 48, 160, 48, 3), (4, 96, 80, 96, 3), (1, 576, 80, 192, 1),
        (2, 384, 40, 576, 3, 2), (1, 1152, 20, 576, 1), (1, 64, 20, 64, 3), (8, 64, 40, 64, 1), (1, 512, 20, 255, 1),
        (1, 16, 208, 32, 3),
    ],
    "Stable Diffusion 2 and XL U-Nets": [
        (2, 4, 96, 320, 3), (1, 320, 96, 320, 3), (2, 640, 48, 640, 3, 2), (2, 1280, 12, 1280, 3),
        (1, 1920, 24, 1280, 1), (1, 1280, 32, 640, 3), (2, 960, 48, 640, 1), (1, 320, 128, 4, 3),
    ],
    "Stable Diffusion decoder": [(1, 512, 96, 512, 3), (1, 256, 384, 128, 1), (1, 128, 384, 3, 3)],
    "ViT": [(4, 3, 384, 768, 16, 16, 0), (2, 3, 336, 1024, 14, 14, 0)],
}  # fmt: skip

_HELD_OUT_PRODUCTS = {
    "ViT": [
        (394, 768, 768), (577, 3072, 768), (257, 1280, 5120), (1576, 576, 192), (1370, 384, 1536), (16, 1000, 1024),
    ],
    "BERT": [
        (256, 768, 3072), (2048, 1024, 1024), (40, 768, 768), (512, 4096, 1024), (768, 384, 384), (20, 30522, 768),
    ],
    "Llama": [
        (1, 5120, 5120), (1, 3072, 8192), (2, 13824, 5120), (4, 512, 2048), (8, 5632, 2048), (16, 8192, 3072),
        (32, 4096, 14336), (64, 5120, 13824), (333, 4096, 4096), (1024, 8192, 2048),
    ],
    "Stable Diffusion 2 and XL U-Nets": [(9216, 320, 320), (2304, 5120, 640), (154, 640, 2048), (576, 1280, 5120)],
    "ResNet": [(128, 1000, 2048)],
}  # fmt: skip

_HELD_OUT_ATTENTION = {
    "ViT": [(16, 257, 257, 64)],
    "BERT": [(16, 128, 128, 64), (96, 256, 256, 64)],
    "Llama": [(40, 1, 1000, 128)],
    "Stable Diffusion 2 and XL U-Nets": [(20, 1024, 77, 64)],
}


def _layers(convolutions: Shapes, products: Shapes, attention: Shapes) -> dict[str, list[Layer]]:
    return {
        "conv2d": [_conv(network, *shape) for network, shapes in convolutions.items() for shape in shapes],
        "matmul": [
            *(_product(network, *shape) for network, shapes in products.items() for shape in shapes),
            *(
                layer
                for network, shapes in attention.items()
                for heads, queries, keys, width in shapes
                for layer in (
                    _product(network, queries, keys, width, batch=heads, TB=1),
                    _product(network, queries, width, keys, batch=heads),
                )
            ),
        ],
    }


FITTED = _layers(_CONVOLUTIONS, _PRODUCTS, _ATTENTION)
FITTED["matmul"] += [
    _product(network, *shape, TB=1) for network, shapes in _TRANSPOSED_PRODUCTS.items() for shape in shapes
]
HELD_OUT = _layers(_HELD_OUT_CONVOLUTIONS, _HELD_OUT_PRODUCTS, _HELD_OUT_ATTENTION)


def rescaled(kernel: str) -> list[dict[str, int]]:
    """Return each fitted layer at a few other batch and image sizes, apart from any shape that is a layer itself."""
    wanted, factors = (2, (4, 1 / 4, 16, 1 / 2, 2)) if kernel == "conv2d" else (3, (3, 1 / 3, 1 / 10, 10, 2, 1 / 2))
    taken = [layer.case for layer in (*FITTED[kernel], *HELD_OUT[kernel])]
    layers = len(taken)
    for layer in FITTED[kernel]:
        name = "N" if kernel == "conv2d" else "batch" if "batch" in layer.case else "M"
        cases = (layer.case | {name: int(layer.case[name] * factor)} for factor in factors)
        taken += islice((case for case in cases if case[name] and case not in taken and _is_modest(case)), wanted)
        if kernel == "conv2d" and layer.case["KH"] < 8:
            side = round(layer.case["H"] * (3 / 4 if len(taken) % 2 else 5 / 4))
            if (case := layer.case | {"H": side, "W": side}) not in taken and _is_modest(case):
                taken.append(case)
    return taken[layers:]


def _is_modest(case: dict[str, int]) -> bool:
    """Return whether the output has at most 2^25 elements, each input 2^27, and the work 2^35 products."""
    if "M" in case:
        outputs, depth = case.get("batch", 1) * case["M"] * case["N"], case["K"]
        inputs = case.get("batch", 1) * max(case["M"], case["N"]) * depth
    else:
        outputs = case["N"] * case["Cout"] * (case["H"] // case.get("stride", 1)) ** 2
        depth = case["Cin"] * case["KH"] * case["KW"]
        inputs = case["N"] * case["Cin"] * case["H"] * case["W"]
    return outputs <= 2**25 and inputs <= 2**27 and outputs * depth <= 2**35
