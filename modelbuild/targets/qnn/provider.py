"""onnxruntime's QNN provider, which `process.py` runs as an `Isolated`."""

from typing import Any


class Provider:
    def start(self, soc_model: int) -> None:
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
