"""Right rewrites pass in both directions, with a reference and without."""

import pytest

from tests.checking.support import HALF, buffer, kernel, output, passes

SQUARE = [buffer("a", 64, 256), buffer("b", 64, 256), output("c", 64, 64)]
ROWS = [buffer("a", 64, 256, range=(-2, 6)), output("c", 64, 256)]
TERM = "a[i / 64 * 256 + k], b[i % 64 * 256 + k]"
EACH = "for (uint k = i / 256 * 256; k < i / 256 * 256 + 256; k++)"
CENTRED = "(a - mean(a, 1, True))"
REWRITES = {
    "half sums": (
        {"buffers": SQUARE, "threads": 4096, "needs": HALF},
        "a @ transpose(b)",
        f"""float16_t s = 0.0hf; for (int k = 0; k < 256; k++) {{ f16vec2 t = f16vec2({TERM});
        s += t.x * t.y; }} c[i] = s;""",
        f"""f16vec4 s = f16vec4(0); for (int k = 0; k < 256; k++) {{ f16vec2 t = f16vec2({TERM});
        s[k % 4] += t.x * t.y; }}
        c[i] = s.x + s.y + s.z + s.w;""",
    ),
    "quantised sums": (
        {"buffers": [*SQUARE[:2], output("c", 64, 64, dtype="i32")], "threads": 4096},
        "500 * (a @ transpose(b))",
        f"""float s = 0; for (int k = 0; k < 256; k++) {{ vec2 t = vec2({TERM}); s += t.x * t.y;
        }} c[i] = int(round(500 * s));""",
        f"""float s = 0; for (int k = 255; k >= 0; k--) {{ vec2 t = vec2({TERM});
        s = fma(t.x, 500 * t.y, s); }} c[i] = int(round(s));""",
    ),
    "gelu": (
        {"buffers": [buffer("a", 1 << 16, range=(-6, 6)), output("c", 1 << 16)], "threads": 1 << 16},
        "0.5 * a * (1 + tanh(0.7978845608 * (a + 0.044715 * a ** 3)))",
        "float x = a[i]; c[i] = 0.5 * x * (1 + tanh(0.7978845608 * x * (1 + 0.044715 * x * x)));",
        "float x = a[i]; c[i] = x / (1 + exp(-1.595769 * x - 0.0713548 * x * x * x));",
    ),
    "variance": (
        {"buffers": ROWS, "threads": 1 << 14},
        f"{CENTRED} / sqrt(mean({CENTRED} ** 2, 1, True) + 1e-5)",
        f"""float m = 0, v = 0; {EACH} m += a[k] / 256; {EACH} v += (a[k] - m) * (a[k] - m);
        c[i] = (a[i] - m) / sqrt(v / 256 + 1e-5);""",
        f"""float m = 0, v = 0; {EACH} {{ m += a[k]; v += a[k] * a[k]; }}
        m /= 256; float r = inversesqrt(v / 256 - m * m + 1e-5); c[i] = a[i] * r - m * r;""",
    ),
    "online softmax": (
        {"buffers": ROWS, "threads": 1 << 14},
        "exp(9 * a) / sum(exp(9 * a), 1, True)",
        f"""float m = -1e30, s = 0; {EACH} m = max(m, 9 * a[k]); {EACH} s += exp(9 * a[k] - m);
        c[i] = exp(9 * a[i] - m) / s;""",
        f"""float m = -1e30, s = 0;
        {EACH} {{ float x = 12.984255 * a[k], top = max(m, x); s = s * exp2(m - top) + exp2(x - top); m = top; }}
        c[i] = exp2(12.984255 * a[i] - m - log2(s));""",
    ),
}


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize("name", REWRITES)
def test_a_right_rewrite_passes(compare, name, has_reference):
    keys, reference, *bodies = REWRITES[name]
    first, second = (kernel(body, reference=reference if has_reference else None, local=64, **keys) for body in bodies)
    passes(compare(first, second))
    passes(compare(second, first))
