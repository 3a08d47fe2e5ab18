"""The Qnn target: the Onnx target's QDQ model, compiled by Qualcomm's QNN for the HTP of one chip."""
