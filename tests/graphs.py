"""Small seeded graphs for tests: in ONNX, for MNN's converter, and in MNN's own text form."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

from scripts.mnn_tools import convert


@dataclass
class Check:
    """One output, with what is known about the references' results for it."""

    label: str
    mnn_differs: str = ""  # Why MNN's CPU back end is not to be followed here.
    mnn_fails: str = ""  # How it crashes or gives garbage here, in which case it is not asked.
    source_differs: str = ""  # Why the file no longer means what its source did.
    expected: np.ndarray | None = None


class Graph:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.inputs = {}
        self.checks = {}
        self.labels = {}

    def values(self, *shape, low=-1.0, high=1.0):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, *shape, low=-9, high=10):
        return self.random.integers(low, high, shape, np.int32)

    def check(self, *names, **known):
        """Makes tensors outputs of the model. `known` are fields of `Check`."""
        for name in names:
            self.checks[name] = Check(self.labels.get(name, name), **known)

    def _name_outputs(self, kind, details, count):
        names = [f"t{len(self.labels) + index}" for index in range(count)]
        self.labels |= dict.fromkeys(names, f"{kind} {details}"[:200])
        return names


class OnnxGraph(Graph):
    """`net.Add(x, [1.0])` adds a node. Operands are names, or anything that NumPy takes, as constants."""

    def __init__(self, opset=17, seed=0):
        super().__init__(seed)
        self.opset = opset
        self.nodes = []
        self.constants = []
        self.declared = []

    def input(self, *shape, declared=None, **bounds):
        """Takes a shape, for seeded floats, or an array. `declared` may leave extents open, by naming them."""
        given = len(shape) == 1 and isinstance(shape[0], np.ndarray)
        values = shape[0] if given else self.values(*shape, **bounds)
        name = f"x{len(self.inputs)}"
        self.inputs[name] = values
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.declared.append(helper.make_tensor_value_info(name, element, declared or values.shape))
        return name

    def constant(self, values):
        values = np.asarray(values)
        name = f"c{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(values.astype(np.float32) if values.dtype == float else values, name)
        )
        return name

    def __getattr__(self, kind):
        if not kind[0].isupper():
            raise AttributeError(kind)

        def add(*operands, outputs=1, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            shown = [np.shape(self.inputs.get(x, ())) if isinstance(x, str) else np.shape(x) or x for x in operands]
            names = self._name_outputs(kind, f"{shown} {attributes}", outputs)
            self.nodes.append(helper.make_node(kind, inputs, names, name=names[0], **attributes))
            return names[0] if outputs == 1 else names

        return add

    def subgraph(self, inputs, body):
        """`inputs` has an (element type, shape) for each argument of `body`, which adds nodes and gives outputs."""
        outer, self.nodes = self.nodes, []
        names = self._name_outputs("argument", "", len(inputs))
        outputs = [helper.make_empty_tensor_value_info(name) for name in body(*names)]
        declared = [helper.make_tensor_value_info(name, *kind) for name, kind in zip(names, inputs, strict=True)]
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, f"graph{len(self.labels)}", declared, outputs)

    def model(self):
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.checks]
        graph = helper.make_graph(self.nodes, "test", self.declared, outputs, self.constants)
        opsets = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*x) for x in opsets.items()], ir_version=9)

    def save(self, path):
        save(self.model(), path)
        return path

    def convert(self, folder, *flags, name="model"):
        return convert(self.save(folder / f"{name}.onnx"), folder / f"{name}.mnn", *flags)


class MnnGraph(Graph):
    """`net.op("Scale", x, table="Scale", scaleData=[2])` adds an op, with the names of MNN's own schema."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.ops = []
        self.tensors = []
        self.fields = {}

    def op(self, kind, *operands, table=None, outputs=1, op_fields=None, **parameters):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        names = self._name_outputs(kind, parameters, outputs)
        self.tensors += names
        op = {"type": kind, "name": names[0], **(op_fields or {})}
        op["inputIndexes"] = [self.tensors.index(name) for name in inputs]
        op["outputIndexes"] = list(range(len(self.tensors) - outputs, len(self.tensors)))
        self.ops.append(op | ({"main_type": table, "main": parameters} if table else {}))
        return names[0] if outputs == 1 else names

    def input(self, *shape, layout="NCHW", **bounds):
        given = len(shape) == 1 and isinstance(shape[0], np.ndarray)
        values = shape[0] if given else self.values(*shape, **bounds)
        element = {"f": "DT_FLOAT", "i": "DT_INT32", "u": "DT_UINT8"}[values.dtype.kind]
        name = self.op("Input", table="Input", dims=values.shape, dtype=element, dformat=layout)
        self.inputs[name] = values
        return name

    @staticmethod
    def blob(values, layout="NCHW"):
        values = np.asarray(values)
        element, field = ("DT_FLOAT", "float32s") if values.dtype.kind == "f" else ("DT_INT32", "int32s")
        return {"dims": values.shape, "dataFormat": layout, "dataType": element, field: values}

    def constant(self, values, layout="NCHW"):
        return self.op("Const", table="Blob", **self.blob(values, layout))

    def subgraph(self, name, inputs, body):
        """`body` takes `inputs` tensor names, adds ops and gives outputs. Returns the inputs' and outputs' names."""
        outer = self.ops, self.tensors
        self.ops, self.tensors = [], []
        arguments = [self.op("Input", table="Input") for _ in range(inputs)]
        results = body(*arguments)
        ids = {"inputs": list(range(inputs)), "outputs": [self.tensors.index(result) for result in results]}
        self.fields.setdefault("subgraphs", []).append(
            {"name": name, "tensors": self.tensors, "nodes": self.ops, **ids}
        )
        self.ops, self.tensors = outer
        return arguments, results

    def convert(self, folder, name="model"):
        net = {"oplists": self.ops, "tensorName": self.tensors, "outputName": list(self.checks), **self.fields}
        source = folder / f"{name}.net.json"
        source.write_text(json.dumps(net, default=lambda array: np.ravel(array).tolist()))
        return convert(source, folder / f"{name}.mnn", framework="JSON")


FLOAT, INT32, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL


def run_model(runner, model, inputs, *flags):
    """Runs the binary on arrays, and gives the outputs by name, in the model's order."""
    np.savez(runner.folder / "inputs.npz", **inputs)
    runner(model, "inputs.npz", "-o", "outputs.npz", *flags)
    return dict(np.load(runner.folder / "outputs.npz"))


def run_on_host(runner, model, inputs):
    """As `run_model`, on the host reference, which compiles no kernel."""
    files = [runner.folder / name for name in (model, "inputs.npz", "outputs.npz")]
    np.savez(files[1], **inputs)
    request = "".join(f"{file}\n" for file in files)
    reference = runner.binary.with_name("runner_reference")
    answer = subprocess.run(reference, input=request, capture_output=True, text=True, timeout=600, check=True).stdout
    assert answer.startswith("0 "), answer
    return dict(np.load(files[2]))


def difference(got, want, tolerance=1e-4):
    """Says how two arrays differ, or gives None. Integers must be equal."""
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    if (got.dtype.kind == "f") != (want.dtype.kind == "f"):
        return f"type {got.dtype}, not {want.dtype}"
    close = np.isclose(got, want, tolerance, tolerance, equal_nan=True) if want.dtype.kind == "f" else got == want
    if close.all():
        return None
    first = tuple(np.argwhere(~close)[0].tolist())
    return f"{(~close).sum()} of {close.size} differ; at {first}, {got[first]} is not {want[first]}"


def self_calling_graph():
    """An If whose branches are the subgraph that holds it."""
    net = MnnGraph()

    def branch(x, argument):
        graphs = {"then_graph": "again", "else_graph": "again"}
        return net.op("If", 1, x, table="IfParam", aliases_inputs=[{"data": []}, {"data": [argument]}], **graphs)

    (argument,), _ = net.subgraph("again", 1, lambda x: [branch(x, x)])
    net.check(branch(net.input(2), argument))
    return net
