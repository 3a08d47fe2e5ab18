"""The tables and enums of a .tflite file that modelbuild uses, under the names in LiteRT's schema.fbs."""

from modelbuild.formats.tflite.flatbuffer import Schema

IDENTIFIER = b"TFL3"
VERSION = 3

OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR
    ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND
    COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
    BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE
    STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
    STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE
    STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
""".split()  # noqa: SIM905
TENSOR_TYPES = """
    FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64 RESOURCE VARIANT UINT32
    UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
""".split()  # noqa: SIM905

_FUSED = "fused_activation_function:Activation"
_ASYMMETRIC = "asymmetric_quantize_inputs:bool"
_WINDOW = "padding:Padding stride_w:i32 stride_h:i32"
_DILATIONS = "dilation_w_factor:i32=1 dilation_h_factor:i32=1"
_BIAS = "quantized_bias_type:TensorType"
_CLIPS = "cell_clip:f32 proj_clip:f32"
_SAMPLING = "align_corners:bool half_pixel_centers:bool"

# The tag in the union, the table, the operators that take it, and its fields. A table with no fields can be left out.
_OPTIONS = [
    (1, "Conv2DOptions", "CONV_2D", f"{_WINDOW} {_FUSED} {_DILATIONS} {_BIAS}"),
    (2, "DepthwiseConv2DOptions", "DEPTHWISE_CONV_2D", f"{_WINDOW} depth_multiplier:i32 {_FUSED} {_DILATIONS}"),
    (
        5,
        "Pool2DOptions",
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        f"{_WINDOW} filter_width:i32 filter_height:i32 {_FUSED}",
    ),
    (6, "SVDFOptions", "SVDF", f"rank:i32 {_FUSED} {_ASYMMETRIC}"),
    (7, "RNNOptions", "RNN", f"{_FUSED} {_ASYMMETRIC}"),
    (
        8,
        "FullyConnectedOptions",
        "FULLY_CONNECTED",
        f"{_FUSED} weights_format:WeightsFormat keep_num_dims:bool {_ASYMMETRIC} {_BIAS}",
    ),
    (9, "SoftmaxOptions", "SOFTMAX", "beta:f32"),
    (10, "ConcatenationOptions", "CONCATENATION", f"axis:i32 {_FUSED}"),
    (11, "AddOptions", "ADD", f"{_FUSED} pot_scale_int16:bool=1"),
    (12, "L2NormOptions", "L2_NORMALIZATION", f"{_FUSED}"),
    (13, "LocalResponseNormalizationOptions", "LOCAL_RESPONSE_NORMALIZATION", "radius:i32 bias:f32 alpha:f32 beta:f32"),
    (14, "LSTMOptions", "LSTM", f"{_FUSED} {_CLIPS} kernel_type:LSTMKernelType {_ASYMMETRIC}"),
    (15, "ResizeBilinearOptions", "RESIZE_BILINEAR", f"_ _ {_SAMPLING}"),
    (17, "ReshapeOptions", "RESHAPE", "new_shape:[i32]"),
    (19, "SpaceToDepthOptions", "SPACE_TO_DEPTH", "block_size:i32"),
    (21, "MulOptions", "MUL", f"{_FUSED}"),
    (23, "GatherOptions", "GATHER", "axis:i32 batch_dims:i32"),
    (27, "ReducerOptions", "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL", "keep_dims:bool"),
    (28, "SubOptions", "SUB", f"{_FUSED} pot_scale_int16:bool=1"),
    (29, "DivOptions", "DIV", f"{_FUSED}"),
    (30, "SqueezeOptions", "SQUEEZE", "squeeze_dims:[i32]"),
    (31, "SequenceRNNOptions", "UNIDIRECTIONAL_SEQUENCE_RNN", f"time_major:bool {_FUSED} {_ASYMMETRIC}"),
    (
        32,
        "StridedSliceOptions",
        "STRIDED_SLICE",
        "begin_mask:i32 end_mask:i32 ellipsis_mask:i32 new_axis_mask:i32 shrink_axis_mask:i32 offset:bool",
    ),
    (35, "SplitOptions", "SPLIT", "num_splits:i32"),
    (37, "CastOptions", "CAST", "in_data_type:TensorType out_data_type:TensorType"),
    (40, "ArgMaxOptions", "ARG_MAX", "output_type:TensorType"),
    (49, "TransposeConvOptions", "TRANSPOSE_CONV", f"{_WINDOW} {_FUSED} {_BIAS}"),
    (50, "SparseToDenseOptions", "SPARSE_TO_DENSE", "validate_indices:bool"),
    (55, "ShapeOptions", "SHAPE", "out_type:TensorType"),
    (57, "ArgMinOptions", "ARG_MIN", "output_type:TensorType"),
    (58, "FakeQuantOptions", "FAKE_QUANT", "min:f32 max:f32 num_bits:i32 narrow_range:bool"),
    (59, "PackOptions", "PACK", "values_count:i32 axis:i32"),
    (61, "OneHotOptions", "ONE_HOT", "axis:i32"),
    (64, "UnpackOptions", "UNPACK", "num:i32 axis:i32"),
    (
        69,
        "BidirectionalSequenceLSTMOptions",
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        f"{_FUSED} {_CLIPS} merge_outputs:bool time_major:bool=1 {_ASYMMETRIC}",
    ),
    (
        70,
        "BidirectionalSequenceRNNOptions",
        "BIDIRECTIONAL_SEQUENCE_RNN",
        f"time_major:bool {_FUSED} merge_outputs:bool {_ASYMMETRIC}",
    ),
    (
        71,
        "UnidirectionalSequenceLSTMOptions",
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        f"{_FUSED} {_CLIPS} time_major:bool {_ASYMMETRIC} diagonal_recurrent_tensors:bool",
    ),
    (74, "ResizeNearestNeighborOptions", "RESIZE_NEAREST_NEIGHBOR", f"{_SAMPLING}"),
    (75, "LeakyReluOptions", "LEAKY_RELU", "alpha:f32"),
    (77, "MirrorPadOptions", "MIRROR_PAD", "mode:MirrorPadMode"),
    (79, "SplitVOptions", "SPLIT_V", "num_splits:i32"),
    (80, "UniqueOptions", "UNIQUE", "idx_out_type:TensorType=INT32"),
    (87, "ReverseSequenceOptions", "REVERSE_SEQUENCE", "seq_dim:i32 batch_dim:i32"),
    (92, "IfOptions", "IF", "then_subgraph_index:i32 else_subgraph_index:i32"),
    (93, "WhileOptions", "WHILE", "cond_subgraph_index:i32 body_subgraph_index:i32"),
    (94, "DepthToSpaceOptions", "DEPTH_TO_SPACE", "block_size:i32"),
    (101, "BatchMatMulOptions", "BATCH_MATMUL", f"adj_x:bool adj_y:bool {_ASYMMETRIC}"),
    (102, "CumsumOptions", "CUMSUM", "exclusive:bool reverse:bool"),
    (103, "CallOnceOptions", "CALL_ONCE", "init_subgraph_index:i32"),
    (
        106,
        "Conv3DOptions",
        "CONV_3D CONV_3D_TRANSPOSE",
        f"padding:Padding stride_d:i32 stride_w:i32 stride_h:i32 {_FUSED} dilation_d_factor:i32=1 {_DILATIONS}",
    ),
    (111, "VarHandleOptions", "VAR_HANDLE", "container:str shared_name:str"),
    (114, "RandomOptions", "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", "seed:i64 seed2:i64"),
    (115, "BucketizeOptions", "BUCKETIZE", "boundaries:[f32]"),
    (116, "GeluOptions", "GELU", "approximate:bool"),
]
_OPTIONS_2 = [
    (
        21,
        "StableHLOCompositeOptions",
        "STABLEHLO_COMPOSITE",
        """name:str decomposition_subgraph_index:i32 composite_attributes:<u8> composite_attributes_format:i8
            version:i32""",
    ),
]

# The field of an Operator that holds each operator's options, and their table.
OPTIONS_OF = {
    operator: (field, table)
    for field, options in (("builtin_options", _OPTIONS), ("builtin_options_2", _OPTIONS_2))
    for _, table, operators, _ in options
    for operator in operators.split()
}

SCHEMA = Schema(
    tables={
        "Model": """version:u32 operator_codes:[OperatorCode] subgraphs:[SubGraph] description:str buffers:[Buffer] _
            metadata:[Metadata] signature_defs:[SignatureDef]""",
        "OperatorCode": "deprecated_builtin_code:i8 custom_code:str version:i32=1 builtin_code:i32",
        "SubGraph": "tensors:[Tensor] inputs:[i32] outputs:[i32] operators:[Operator] name:str",
        "Buffer": "data:<u8> offset:u64 size:u64",
        "Metadata": "name:str buffer:u32",
        "SignatureDef": "inputs:[TensorMap] outputs:[TensorMap] signature_key:str _ subgraph_index:u32",
        "TensorMap": "name:str tensor_index:u32",
        "Operator": """opcode_index:u32 inputs:[i32] outputs:[i32] builtin_options:BuiltinOptions custom_options:<u8>
            _ _ intermediates:[i32] _ _ builtin_options_2:BuiltinOptions2""",
        "Tensor": """shape:[i32] type:TensorType buffer:u32 name:str quantization:QuantizationParameters
            is_variable:bool sparsity:SparsityParameters shape_signature:[i32] has_rank:bool _ external_buffer:u32""",
        "QuantizationParameters": """_ _ scale:<f32> zero_point:<i64> details:QuantizationDetails
            quantized_dimension:i32""",
        "BlockwiseQuantization": "scales:i32 zero_points:i32 block_size:i32 block_shape:[i32]",
        "SparsityParameters": "traversal_order:[i32] block_map:[i32] dim_metadata:[DimensionMetadata]",
        "DimensionMetadata": """format:DimensionType dense_size:i32 array_segments:SparseIndexVector
            array_indices:SparseIndexVector""",
        "Int32Vector": "values:<i32>",
        "Uint16Vector": "values:<u16>",
        "Uint8Vector": "values:<u8>",
        **{table: fields for _, table, _, fields in _OPTIONS + _OPTIONS_2},
    },
    enums={
        "TensorType": TENSOR_TYPES,
        "Padding": ("SAME", "VALID"),
        "Activation": ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"),
        "WeightsFormat": ("DEFAULT", "SHUFFLED4x16INT8"),
        "LSTMKernelType": ("FULL", "BASIC"),
        "MirrorPadMode": ("REFLECT", "SYMMETRIC"),
        "DimensionType": ("DENSE", "SPARSE_CSR"),
    },
    unions={
        "BuiltinOptions": {tag: table for tag, table, _, _ in _OPTIONS},
        "BuiltinOptions2": {tag: table for tag, table, _, _ in _OPTIONS_2},
        "QuantizationDetails": {2: "BlockwiseQuantization"},
        "SparseIndexVector": {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"},
    },
)
