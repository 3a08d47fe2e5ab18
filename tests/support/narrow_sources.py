"""ONNX sources whose weights are narrow or tied. Each function takes a folder and returns the file."""

from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.support.graphs import weights
from tests.support.sources import onnx_file

WIDTH = 256
ROWS = f"(float[1,4,{WIDTH}] x) => (float[1,4,{WIDTH}] y)"


def integers(element, *dims, high=None):
    bounds = np.iinfo(element)
    return np.random.default_rng(dims).integers(bounds.min, high or bounds.max + 1, dims).astype(element)


def scales(*dims):
    return np.asarray((np.abs(weights(*dims)) + 0.5) / 200, np.float32)


def four_bit(array, signed):
    return array.astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4 if signed else TensorProto.UINT4))


def dynamic_product(folder, element=np.int8, channels=(WIDTH,)):
    """As quantize_dynamic writes a dense layer. The int8 weights have 7 bits, on which no x86 CPU saturates."""
    text = f"""{ROWS} {{
        q, step, origin = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, origin, z)
        floats = Cast<to=1>(sums)
        both = Mul(step, s)
        product = Mul(floats, both)
        biased = Add(b, product)
        y = Mul(biased, third)
    }}"""
    w, z = integers(element, WIDTH, WIDTH) // 2, np.full(channels, 0 if element == np.int8 else 61, element)
    return onnx_file(folder, text, w=w, z=z, s=scales(*channels), b=weights(WIDTH), third=np.float32(1 / 3))


def dynamic_conv(folder, kernel=(3, 3)):
    sizes = ",".join("6" * len(kernel))
    text = f"""(float[1,64,{sizes}] x) => (float[1,96,{sizes}] y) {{
        q, step, origin = DynamicQuantizeLinear(x)
        sums = ConvInteger<auto_pad="SAME_UPPER">(q, w, origin, z)
        floats = Cast<to=1>(sums)
        both = Mul(step, s)
        y = Mul(floats, both)
    }}"""
    return onnx_file(folder, text, w=integers(np.uint8, 96, 64, *kernel), z=np.uint8(120), s=scales())


def dynamic_with_table(folder):
    text = """(int64[1,4] ids) => (float[1,4,8] y) {
        rows = Gather(table, ids)
        x = DequantizeLinear(rows, s, z)
        q, step, origin = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, origin)
        floats = Cast<to=1>(sums)
        both = Mul(step, s)
        y = Mul(floats, both)
    }"""
    table, w = integers(np.uint8, 200, WIDTH), integers(np.int8, WIDTH, 8) // 2
    return onnx_file(folder, text, table=table, w=w, z=np.uint8(128), s=scales())


def fused_dynamic(folder, body):
    w, z = integers(np.int8, WIDTH, WIDTH) // 2, np.zeros(WIDTH, np.int8)
    return onnx_file(folder, f"{ROWS} {{ {body} }}", w=w, z=z, s=scales(WIDTH), b=weights(WIDTH))


def dynamic_lstm(folder, channels=(2, 512)):
    text = """(float[3,1,256] x) => (float[3,2,1,128] y) {
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size=128, direction="bidirectional">(
            x, w, r, b, , , , , s, z, t, z)
    }"""
    w, r = (integers(np.int8, 2, depth, 512) // 2 for depth in (256, 128))
    s, z = scales(*channels) / 8, np.zeros(channels, np.int8)
    return onnx_file(folder, text, w=w, r=r, b=weights(2, 1024), s=s, t=s / 2, z=z)


def n_bits(folder, bits=4, block=32, depth=WIDTH, zero_points=True, level=0):
    count = -(-depth // block)
    attributes = f"K={depth}, N={WIDTH}, bits={bits}, block_size={block}, accuracy_level={level}"
    text = f"""(float[1,4,{depth}] x) => (float[1,4,{WIDTH}] y) {{
        y = com.microsoft.MatMulNBits<{attributes}>(x, w, s, {"z" * zero_points}, , b)
    }}"""
    z = {"z": integers(np.uint8, WIDTH, -(-count * bits // 8))} if zero_points else {}
    signed = scales(WIDTH, count) * np.sign(weights(WIDTH, count, seed=1))  # as onnxruntime's quantizer makes them
    return onnx_file(
        folder, text, w=integers(np.uint8, WIDTH, count, block * bits // 8), s=signed, b=weights(WIDTH), **z
    )


def table_in_blocks(folder, signed=None):
    text = f"""(int64[1,4] ids) => (float[1,4,{WIDTH}] y) {{
        y = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, s, z)
    }}"""
    if signed is None:
        table, z = integers(np.uint8, 300, WIDTH // 2), integers(np.uint8, 300, 4)
    else:
        table, z = (four_bit(integers(np.uint8, 300, n, high=16).astype(int) - 8 * signed, signed) for n in (WIDTH, 8))
    return onnx_file(folder, text, opset=21, table=table, s=scales(300, 8), z=z)


def dequantized(folder, bits=8, block=0):
    """Weights behind DequantizeLinear, and float activations."""
    text = f"{ROWS} {{ d = DequantizeLinear<axis={int(not block)}, block_size={block}>(w, s)\n y = MatMul(x, d) }}"
    w = integers(np.int8, WIDTH, WIDTH)
    s = scales(-(-WIDTH // block), WIDTH) if block else scales(WIDTH)
    return onnx_file(folder, text, opset=21, w=w if bits == 8 else four_bit(w // 16, signed=True), s=s)


def halves(folder):
    """Float16 weights, with a batch norm that fusion folds into them."""
    text = """(float[1,64,6,6] x) => (float[1,96,4,4] y) {
        wide = Cast<to=1>(w)
        conv = Conv(x, wide)
        normal = BatchNormalization(conv, gain, shift, shift, variance)
        y = Relu(normal)
    }"""
    gain, shift = weights(96), weights(96, seed=1)
    return onnx_file(folder, text, w=np.float16(weights(96, 64, 3, 3)), gain=gain, shift=shift, variance=scales(96))


def tied(folder, head="y = MatMul(hidden, head)"):
    text = f"""(int64[1,2] ids) => (float[1,2,300] y) {{
        rows = Gather(table, ids)
        hidden = Tanh(rows)
        head = Transpose(table)
        {head}
    }}"""
    return onnx_file(folder, text, table=weights(300, WIDTH), third=np.float32(1 / 3))


def tied_autoencoder(folder):
    text = f"{ROWS} {{ code = MatMul(x, w)\n hidden = Tanh(code)\n back = Transpose(w)\n y = MatMul(hidden, back) }}"
    return onnx_file(folder, text, w=weights(WIDTH, 128) / 16)


def stored_bytes(path):
    """What a source's initializers take, which is nearly all of it."""
    return sum(len(tensor.raw_data) for tensor in onnx.load(path).graph.initializer)


EXACT = {
    "4 bits": n_bits,
    "4 bits, symmetric": partial(n_bits, zero_points=False),
    "4 bits, with a short last block": partial(n_bits, depth=203),
    "4 bits in one block": partial(n_bits, block=256),
    "8 bits in blocks": partial(n_bits, bits=8),
    "packed table": table_in_blocks,
    "int4 table": partial(table_in_blocks, signed=True),
    "uint4 table": partial(table_in_blocks, signed=False),
    "DequantizeLinear": dequantized,
    "DequantizeLinear of int4": partial(dequantized, bits=4),
    "DequantizeLinear of int4 blocks": partial(dequantized, bits=4, block=52),
    "float16": halves,
}
DYNAMIC = {
    "MatMulInteger": dynamic_product,
    "MatMulInteger of uint8": partial(dynamic_product, element=np.uint8, channels=()),
    "ConvInteger": dynamic_conv,
    "ConvInteger in one dimension": partial(dynamic_conv, kernel=(5,)),
    "table": dynamic_with_table,
    "DynamicQuantizeMatMul": partial(fused_dynamic, body="y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)"),
    "MatMulIntegerToFloat": partial(
        fused_dynamic,
        body="q, step, origin = DynamicQuantizeLinear(x)\n"
        "y = com.microsoft.MatMulIntegerToFloat(q, w, step, s, origin, z, b)",
    ),
    "DynamicQuantizeLSTM": dynamic_lstm,
    "DynamicQuantizeLSTM by direction": partial(dynamic_lstm, channels=(2,)),
    "MatMulNBits": partial(n_bits, level=4),
}
TIED = {
    "head": tied,
    "scaled head": partial(tied, head="logits = MatMul(hidden, head)\n y = Mul(logits, third)"),
}
