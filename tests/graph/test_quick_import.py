import subprocess
import sys

PROGRAM = """
import sys, modelbuild.graph, onnx_ir
assert "sympy" not in sys.modules
assert (onnx_ir.SymbolicDim("max(n, 3)") + 1).evaluate({"n": 5}) == 6
"""


def test_sympy_is_imported_only_if_onnx_ir_comes_to_need_it():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
