"""Ops and modes that only TensorFlow, TFLite, Caffe or old converters give, written in MNN's own text form."""

import itertools

import numpy as np
from differential import compare

from tests.graphs import MnnGraph, OnnxGraph
from tests.oracles import run_onnx


def convert_layout(net, x, layout):
    return net.op("ConvertTensor", x, table="TensorConvertInfo", source="NCHW", dest=layout)


def test_element_wise(runner):
    net = MnnGraph()
    a, b, unit = net.input(4, 5, low=-6, high=6), net.input(4, 5, low=0.5, high=2), net.input(9, low=-0.9, high=0.9)
    i, j = net.input(net.integers(2, 6)), net.input(np.array([3, -2, 5, -7, 1, 2], np.int32))

    def binary(kind, *operands, **more):
        return net.op("BinaryOp", *operands, table="BinaryOp", opType=kind, **more)

    for kind in ["FLOORDIV", "FLOORMOD", "MOD", "SquaredDifference", "NOTEQUAL", "REALDIV"]:
        net.check(binary(kind, a, b), binary(kind, i, j))
    net.check(binary("ATAN2", a, b), binary("MUL_SILU", a, b), binary("SUB", a, b, activationType=1))
    net.check(binary("LEFTSHIFT", i, 3), binary("RIGHTSHIFT", i, 1), binary("LOGICALOR", i, 0))
    net.check(*(binary(f"BITWISE_{kind}", i, j) for kind in ["AND", "OR", "XOR"]))
    for kind in ["SQUARE", "BNLL", "ERFC", "EXPM1", "GELU", "GELU_STANDARD", "SILU", "HARDSWISH", "ROUND"]:
        net.check(net.op("UnaryOp", a, table="UnaryOp", opType=kind))
    for kind, x in [("RSQRT", b), ("LOG1P", b), ("ERFINV", unit)]:
        net.check(net.op("UnaryOp", x, table="UnaryOp", opType=kind))
    for kind in ["PROD", "SUM", "MAXIMUM", "SUB"]:
        net.check(net.op("Eltwise", a, b, a, table="Eltwise", type=kind))
    net.check(net.op("Eltwise", a, b, table="Eltwise", type="SUM", coeff=[1, 0]), net.op("ReLU6", a), net.op("TanH", a))
    net.check(net.op("Threshold", a, table="ELU", alpha=0.5), net.op("ZerosLike", a))
    net.check(net.op("Cast", i, table="CastParam", dstT="DT_BOOL"))
    compare(runner, net)


def test_modes_that_mnn_has_no_kernel_for(runner):
    net = MnnGraph()
    a, b = net.values(3, 4), net.values(3, 4, low=0.5)
    x, y = net.input(a), net.input(b)
    for kind, want in [("DIV", a / b), ("MAX_TEMP", np.maximum(a, b)), ("MIN_TEMP", np.minimum(a, b))]:
        net.check(net.op("BinaryOp", x, y, table="BinaryOp", opType=kind), expected=want)
    for kind, want in [("ASUM", abs(a).sum(1)), ("SUMSQ", (a * a).sum(1))]:
        net.check(net.op("Reduction", x, table="ReductionParam", operation=kind, dim=[1]), expected=want)
    net.check(net.op("Eltwise", x, y, table="Eltwise", type="SUM", coeff=[2, -1]), expected=2 * a - b)

    image, (gamma, beta, mean, variance) = net.values(2, 4, 3, 2), net.values(4, 4, 1, 1, low=0.5)
    z, norm = net.input(image, layout="NC4HW4"), {"slopeData": gamma, "biasData": beta, "epsilon": 0.01}
    own_mean, own_variance = image.mean((2, 3), keepdims=True), image.var((2, 3), keepdims=True)
    moments = net.op("Moments", z, table="MomentsParam", dim=[2, 3], outputs=2)
    normalised = (image - own_mean) / np.sqrt(own_variance + 0.01) * gamma + beta
    net.check(net.op("InstanceNorm", z, *moments, table="BatchNorm", **norm), expected=normalised)
    for kind in ["BatchNorm", "InstanceNorm"]:  # The second has the number that BatchNorm had at first.
        stored = net.op(kind, z, table="BatchNorm", meanData=mean, varData=variance, **norm)
        net.check(stored, expected=(image - mean) / np.sqrt(variance + 0.01) * gamma + beta)
    groups = image.reshape(2, 2, -1)
    groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 0.01)
    grouped = net.op("GroupNorm", z, table="GroupNorm", group=2, gamma=gamma, beta=beta, epsilon=0.01)
    net.check(grouped, expected=groups.reshape(image.shape) * gamma + beta)

    def attend(q, k, v):
        weights = np.exp(np.einsum("bshd,bthd->bhst", q, k) / 2)
        return np.einsum("bhst,bthd->bshd", weights / weights.sum(3, keepdims=True), v).reshape(1, 5, 8)

    packed, pairs = net.values(1, 5, 2, 3, 4), net.values(1, 3, 2, 2, 4)
    q, k, v = np.moveaxis(packed, 3, 0)
    net.check(
        net.op("FmhaV2", net.input(packed.reshape(1, 5, 24)), table="FmhaV2Param", heads=2), expected=attend(q, k, v)
    )
    crossed = net.op(
        "Fmhca", net.input(q.reshape(1, 5, 8)), net.input(pairs.reshape(1, 3, 16)), table="FmhcaParam", heads=2
    )
    net.check(crossed, expected=attend(q, *np.moveaxis(pairs, 3, 0)))
    gates = np.array([[1, 2, 0, 9]], np.float32)
    net.check(net.op("SplitGeLU", net.input(gates)), expected=np.array([[0.0, 18.0]]))
    compare(runner, net, mnn_fails="Its CPU back end lacks these, or its default build leaves them out.")


def test_volume_convolution_of_an_old_converter(runner):
    source, net = OnnxGraph(), MnnGraph()
    x, weights, bias = net.values(2, 4, 5, 6, 4), net.values(6, 2, 2, 3, 2), net.values(6)
    geometry = {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 2, 1], "group": 2}
    source.check(y := source.Relu(source.Conv(source.input(x), weights, bias, dilations=[2, 1, 1], **geometry)))
    expected = run_onnx(source.save(runner.folder / "source.onnx"), source.inputs)[y]
    geometry |= {"dilates": [2, 1, 1], "kernels": [2, 3, 2], "outputCount": 6, "relu": True}
    layer = net.op("Convolution3D", net.input(x), table="Convolution3D", common=geometry, weight=weights, bias=bias)
    net.check(layer, expected=expected)
    compare(runner, net, mnn_fails="Its default build leaves the op out.")


def test_tensorflow_slices(runner):
    net = MnnGraph()
    values = net.values(3, 4, 5, 2)
    x = net.input(values, layout="NHWC")

    def strided(begin, end, steps, *update, **masks):
        return net.op("StridedSlice", x, begin, end, steps, *update, table="StridedSliceParam", **masks)

    net.check(strided([1, 0], [3, -1], [1, 2]), expected=values[1:3, 0:-1:2])
    net.check(strided([1, 1, 1], [2, 2, 2], [1, 1, 1], beginMask=1, endMask=6), expected=values[:2, 1:, 1:])
    net.check(
        strided([0, 0], [0, 0], [1, -1], beginMask=3, endMask=3),
        expected=values[:, ::-1],
        mnn_fails="It corrupts its heap.",
    )
    net.check(strided([-1, 1, 2], [0, 3, 3], [1, 1, 1], shrinkAxisMask=5), expected=values[-1, 1:3, 2])
    net.check(strided([1, 0, 1], [2, 0, 2], [1, 1, 1], ellipsisMask=2, shrinkAxisMask=4), expected=values[1:2, ..., 1])
    net.check(strided([0, 0, 1], [2, 0, 3], [1, 1, 1], newAxisMask=2), expected=values[0:2, None, 1:3])
    patch, patched = net.values(2, 2, 5, 2), values.copy()
    patched[1:3, 0:4:2] = patch
    net.check(strided([1, 0], [3, 4], [1, 2], net.input(patch, layout="NHWC")), expected=patched)
    net.check(net.op("SliceTf", x, [0, 1, 2, 0], [-1, 2, -1, 1]), expected=values[:, 1:3, 2:, :1])
    for source, points in [("CAFFE", [1]), ("TENSORFLOW", [2]), ("TENSORFLOW", [-1, 1]), ("TORCH", [2])]:
        net.check(*net.op("Slice", x, table="Slice", axis=1, slicePoints=points, sourceType=source, outputs=2))
    parts = net.op("Unpack", x, table="Axis", axis=-1, outputs=2)
    net.check(net.op("Pack", *parts[::-1], table="PackParam", axis=1), net.op("Reverse", x, [2]))
    net.check(
        net.op("ExpandDims", x, -2),
        net.op("Transpose", x, [3, 0, 2, 1]),
        net.op("Squeeze", parts[0], table="SqueezeParam"),
    )
    for mode in ["REFLECT", "SYMMETRIC"]:
        padded = net.op("Padding", x, [[0, 0], [2, 1], [0, 3], [0, 0]], table="PadParam", mode=mode)
        net.check(padded, expected=np.pad(values, [[0, 0], [2, 1], [0, 3], [0, 0]], mode.lower()))
    compare(runner, net)


def test_tensorflow_indexing(runner):
    net = MnnGraph()
    x, flags = net.input(4, 5), net.input(np.array([[0, 1, 0], [1, 1, 1], [0, 0, 0]], np.int32))
    for kind in ["ANY", "ALL"]:
        net.check(net.op("Reduction", flags, [1], table="ReductionParam", operation=kind))
    net.check(net.op("ScatterNd", [[2], [0]], net.input(2, 3), [4, 3]), net.op("MatrixBandPart", x, 1, -1))
    net.check(net.op("GatherV2", x, net.input(np.array([3, 9, 0], np.int32))), net.op("Fill", [2, 3], net.input()))
    net.check(net.op("UnravelIndex", net.input(np.array([22, 41], np.int32)), [7, 6]))
    net.check(net.op("LinSpace", net.input(), 3.0, 5), net.op("Segment", x, [0, 0, 1, 2]))
    net.check(net.op("SetDiff1D", net.input(np.array([4, 1, 7, 2], np.int32)), [7, 1]))
    net.check(net.op("CosineSimilarity", x, net.input(4, 5), 1))
    corners = net.values(9, 2, low=0, high=1)
    net.check(net.op("NonMaxSuppressionV2", net.input(np.hstack([corners, corners + 0.7])), net.input(9), 6, 0.3))
    x, cell, state, weights, bias = (net.values(*shape) for shape in [(2, 3), (2, 4), (2, 4), (7, 16), (16,)])
    i, c, f, o = np.split(np.hstack([x, state]) @ weights + bias, 4, 1)
    new_cell = np.clip(np.tanh(c) / (1 + np.exp(-i)) + cell / (1 + np.exp(-f - 1)), -0.4, 0.4)
    operands = [net.input(x), net.input(cell), net.input(state), weights, *net.values(3, 4), bias]
    outputs = net.op("LSTMBlockCell", *operands, table="LSTMBlockCell", cell_clip=0.4, outputs=7)
    net.check(outputs[6], expected=np.tanh(new_cell) / (1 + np.exp(-o)), mnn_fails="It crashes.")
    compare(runner, net)


def test_tensorflow_images(runner):
    net = MnnGraph()
    x = net.input(2, 6, 5, 4, layout="NHWC")
    packed = convert_layout(net, x, "NC4HW4")

    def check_image(y):
        net.check(convert_layout(net, y, "NHWC"))

    same = {"kernelX": 3, "kernelY": 2, "strideX": 2, "strideY": 2, "padMode": "SAME", "outputCount": 4}
    layer = {"table": "Convolution2D", "bias": net.values(4)}
    check_image(
        net.op(
            "Convolution", packed, common=same | {"inputCount": 4, "relu6": True}, weight=net.values(96) * 5, **layer
        )
    )
    check_image(
        net.op(
            "ConvolutionDepthwise", packed, common=same | {"group": 4, "inputCount": 1}, weight=net.values(24), **layer
        )
    )
    single = net.input(1, 4, 6, 5, layout="NC4HW4")
    check_image(net.op("Dilation2D", single, common=same, weight=net.values(24), **layer))
    sized = same | {"inputCount": 4, "hasOutputShape": True}
    check_image(net.op("Deconvolution", packed, [2, 11, 9, 4], common=sized, weight=net.values(96), **layer))
    for kind, rule in itertools.product(["MAXPOOL", "AVEPOOL"], ["SAME", "VALID"]):
        check_image(
            net.op("Pooling", packed, table="Pool", type=kind, padType=rule, kernelX=3, kernelY=3, strideX=2, strideY=2)
        )
    for kind, flag in itertools.product(
        [1, 2], [{}, {"alignCorners": True}, {"halfPixelCenters": True}, {"ctm": "TensorflowHalfPixels"}]
    ):
        check_image(net.op("Interp", packed, [13, 7], table="Interp", resizeType=kind, **flag))
    check_image(net.op("Reshape", packed, [2, 3, 20, 2], table="Reshape", dimType="NHWC"))
    check_image(net.op("Reshape", packed, table="Reshape", dims=[0, 8, -1, 3], dimType="NHWC"))
    for shape in [(2, 5, 3), (2, 3, 2, 4, 5)]:
        values, note = net.values(*shape), "It finds the axes as if there were four."
        first = convert_layout(net, net.input(values, layout="NHWC"), "NCHW")
        net.check(first, expected=np.moveaxis(values, -1, 1), mnn_differs=note)
        last = convert_layout(net, net.input(values, layout="NC4HW4"), "NHWC")
        net.check(last, expected=np.moveaxis(values, 1, -1), mnn_differs=note if len(shape) == 5 else "")
    net.check(net.op("Shape", packed), net.op("Shape", packed, op_fields={"defaultDimentionFormat": "NCHW"}))

    blocks = {"table": "SpaceBatch", "blockShape": net.blob([2, 2]), "padding": net.blob([[2, 0], [2, 1]])}
    batches = net.op("SpaceToBatchND", single, **blocks)
    check_image(batches)
    check_image(net.op("BatchToSpaceND", batches, **blocks))
    blocks |= {"blockShape": net.blob([2, 3]), "padding": net.blob([[1, 1], [0, 1]])}
    restored = convert_layout(
        net, net.op("BatchToSpaceND", net.op("SpaceToBatchND", packed, **blocks), **blocks), "NHWC"
    )
    net.check(restored, expected=net.inputs[x], mnn_fails="It reads out of bounds with such padding.")
    net.check(net.op("DepthToSpace", x, table="DepthSpaceParam", blockSize=2))
    boxes = net.input(np.array([[0.1, 0.2, 0.8, 0.9], [-0.3, 0.4, 0.7, 1.3]], np.float32), layout="NHWC")
    for method in ["BILINEAR", "NEAREST"]:
        net.check(
            net.op(
                "CropAndResize", x, boxes, [1, 0], [3, 4], table="CropAndResize", method=method, extrapolationValue=7
            )
        )
    compare(runner, net)


def test_caffe_layers(runner):
    net = MnnGraph()
    x, one = net.input(2, 5, 7, 6, layout="NC4HW4"), net.input(1, 5, 4, 3, layout="NC4HW4")
    scale = {"table": "Scale", "channels": 5, "scaleData": net.values(5)}
    net.check(net.op("Scale", x, **scale), net.op("Scale", x, biasData=net.values(5), **scale))
    net.check(net.op("PReLU", x, table="PRelu", slopeCount=5, slope=net.values(5)))
    for mode in [0, 1]:
        net.check(net.op("LRN", x, table="LRN", regionType=mode, localSize=3, alpha=0.7, beta=0.75))
        net.check(net.op("Normalize", x, table="Normalize", acrossSpatial=mode, eps=0.01, scale=net.values(5)))
    for kind, size in itertools.product(["MAXPOOL", "AVEPOOL"], [2, 3]):
        net.check(
            net.op(
                "Pooling", x, table="Pool", type=kind, kernelX=size, kernelY=size, strideX=2, strideY=2, padX=1, padY=1
            )
        )
    net.check(net.op("Pooling", one, table="Pool", type="AVEPOOL", kernelX=7, kernelY=7, strideX=1, strideY=1))
    net.check(
        net.op("Crop", x, one, table="Crop", axis=2, offset=[1, 2]),
        net.op("Resize", x, table="Resize", xScale=2, yScale=1.5),
    )
    net.check(net.op("Interp", x, table="Interp", resizeType=2, widthScale=1.5, heightScale=2, alignCorners=True))
    net.check(
        net.op("Permute", x, table="Permute", dims=[0, 2, 3, 1]),
        net.op("Flatten", x, table="Flatten", axis=1, endAxis=-1),
    )
    net.check(net.op("SpatialProduct", x, net.input(2, 1, 7, 6, layout="NC4HW4")))
    net.check(net.op("ArgMax", one, table="ArgMax", topK=2, outMaxVal=1))
    net.check(
        net.op(
            "Im2Col",
            convert_layout(net, x, "NCHW"),
            table="Convolution2D",
            common={"kernelX": 2, "kernelY": 3, "padY": 1},
        )
    )
    dense = {
        "table": "InnerProduct",
        "outputCount": 3,
        "biasTerm": 1,
        "weight": net.values(3, 5),
        "bias": net.values(3),
    }
    net.check(net.op("InnerProduct", net.input(1, 5), **dense))
    padded = net.op("Const", table="Blob", dims=[1, 5, 2, 1], dataFormat="NC4HW4", float32s=net.values(16))
    net.check(net.op("BinaryOp", net.input(1, 5, 2, 1, layout="NC4HW4"), padded, table="BinaryOp", opType="ADD"))

    steps, lstm = net.input(2, 4, 1, 3, layout="NC4HW4"), {"table": "LSTM", "outputCount": 2}
    blobs = {name: net.blob(net.values(count)) for name, count in [("weightI", 24), ("weightH", 16), ("bias", 8)]}
    net.check(net.op("LSTM", steps, **blobs, **lstm), net.op("LSTM", steps, weightI=net.blob(net.values(56)), **lstm))
    compare(runner, net)


def test_detection_heads(runner):
    net = MnnGraph()
    features, image = net.input(1, 1, 2, 3, layout="NC4HW4"), net.input(1, 1, 20, 30, layout="NC4HW4")
    sizes = {"minSizes": [8], "maxSizes": [14], "aspectRatios": [2], "flip": True, "clip": True, "offset": 0.5}
    priors = net.op("PriorBox", features, image, table="PriorBox", variances=[0.1, 0.1, 0.2, 0.2], **sizes)
    offsets, scores = net.input(1, 96, 1, 1, layout="NC4HW4"), net.input(1, 72, 1, 1, layout="NC4HW4", low=0)
    rule = {"classCount": 3, "nmsThresholdold": 0.3, "keepTopK": 7, "confidenceThreshold": 0.4}
    net.check(priors, net.op("DetectionOutput", offsets, scores, priors, table="DetectionOutput", **rule))

    rule = {
        "maxDetections": 4,
        "maxClassesPerDetection": 1,
        "nmsScoreThreshold": 0.2,
        "iouThreshold": 0.5,
        "numClasses": 3,
    }
    head = [net.input(1, 20, 4, layout="NHWC"), net.input(1, 20, 4, layout="NHWC", low=0), net.values(20, 4, low=0.2)]
    net.check(
        *net.op(
            "DetectionPostProcess",
            *head,
            table="DetectionPostProcessParam",
            centerSizeEncoding=[10, 10, 5, 5],
            outputs=4,
            **rule,
        )
    )
    compare(runner, net)


def test_causal_attention_with_grouped_heads(runner):
    net = MnnGraph()
    operands = [net.input(1, 5, heads, 8) for heads in (4, 2, 2)]
    net.check(net.op("Attention", *operands, 0.0, table="AttentionParam", kv_cache=False))
    compare(runner, net)


def test_raster_from_the_expression_api(runner):
    net = MnnGraph()
    regions = [0, 0, 1, 3, 0, 0, 4, 1, 1, 3, 2, 3, 0, 0, -1, 3, 0, 0, 4, 1, 1, 3]
    attributes = [{"key": "shape", "list": {"i": [4, 4]}}, {"key": "region", "list": {"i": regions}}]
    net.check(net.op("Raster", net.input(2, 3), net.input(4), table="Extra", attr=attributes))
    compare(runner, net)


def test_raster_of_an_old_static_model(runner):
    net = MnnGraph()
    values = net.values(2, 3)
    net.input(values)
    net.tensors.append("placeholder")
    net.labels["placeholder"] = ""
    net.check(net.op("Raster", "placeholder"), expected=values.T)
    region = {"origin": 0, "size": [1, 3, 2], "src": {"stride": [0, 1, 3]}, "dst": {"stride": [0, 2, 1]}}
    facts = [{"index": 1, "regions": [region]}, {"index": 2, "blob": {"dims": [3, 2]}}]
    net.fields = {"usage": "INFERENCE_STATIC", "extraTensorDescribe": facts}
    compare(runner, net, mnn_fails="It no longer reads regions from a placeholder.")
