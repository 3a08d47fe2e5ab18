"""The script that drives onnxruntime's QNN provider, in a process that `process.py` starts.

Each request is a pickled method name with its arguments, and each reply a pickled result with an error's text or None.
It imports nothing of modelbuild, which need not be on the search path.
"""

import os
import pickle
import signal
import sys
from contextlib import suppress
from typing import Any


class _Provider:
    def __init__(self, soc_model: int) -> None:
        import onnxruntime
        import onnxruntime_qnn

        name = onnxruntime_qnn.EP_NAME
        onnxruntime.register_execution_provider_library(name, onnxruntime_qnn.get_library_path())
        settings = {
            "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
            "soc_model": str(soc_model),
            "offload_graph_io_quantization": "0",  # or the first and last conversions stay on the CPU
        }
        self._onnxruntime, self._options = onnxruntime, onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = 1
        self._options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        self._options.add_provider_for_devices([d for d in onnxruntime.get_ep_devices() if d.ep_name == name], settings)

    def compile(self, model: bytes) -> Any:
        compiler = self._onnxruntime.ModelCompiler(self._options, model, embed_compiled_data_into_model=True)
        return compiler.compile_to_bytes()

    def load(self, model: bytes) -> None:
        self._session = self._onnxruntime.InferenceSession(model, self._options, enable_fallback=False)

    def run(self, feeds: dict[str, Any]) -> Any:
        return self._session.run(None, feeds)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the library prints on standard output
    provider = _Provider(int(sys.argv[1]))
    reply: tuple[Any, str | None] = None, None
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(reply, replies)
            replies.flush()
            method, *arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = getattr(provider, method)(*arguments), None
            except Exception as error:  # onnxruntime's errors have no base class of their own
                reply = None, str(error)


if __name__ == "__main__":
    _serve()
