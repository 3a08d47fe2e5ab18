library_name: demo
target_abis: [arm64-v8a]
model_graph_format: code
model_data_format: file
models:
  faces:
    platform: caffe
    model_file_path: faces.prototxt
    weight_file_path: faces.caffemodel
    model_sha256_checksum: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    subgraphs:
      - input_tensors:
          - data
        input_shapes:
          - 1,24,24,3
        input_ranges:
          - -1.0,1.0
        output_tensors: [scores, boxes]
        output_shapes:
          - 1,2
          - 1,4
        output_data_formats: NONE
        validation_inputs_data: face.npy
    runtime: cpu
    quantize: 1
    quantize_range_file: faces.ranges
    validation_threshold:
      cpu_quantize: 0.97
  words:
    platform: onnx
    model_file_path: words.onnx
    runtime: gpu
    subgraphs:
      front: {input_tensors: a, input_shapes: "1,8", output_tensors: b, output_shapes: "1,4", output_aliases: c}
      back: {order: 1, input_tensors: c, input_shapes: "1,4", output_tensors: d, output_shapes: "1,2"}
