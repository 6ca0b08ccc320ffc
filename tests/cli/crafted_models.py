"""Models that no converter writes: their tables share lists, strings and one another."""

import struct

import flatbuffers
import numpy as np

# Numbers from the schema: an op's type, then the tag of its parameters.
INPUT, CONST, CONVOLUTION, SCALE, REDUCTION, SPLIT = (34, 21), (11, 7), (12, 9), (77, 58), (68, 50), (83, 61)
ABSOLUTE, WHILE, IF, CONCAT, ADD = (101, 70), (600, 85), (601, 86), (10, 4), (7, 6)
RANGE, FILL, UNIQUE, MATMUL = (65, 0), (27, 0), (24, 0), (39, 0)
NEW_LIST, WRITE_LIST, LIST_SIZE, PERMUTE = (133, 0), (136, 0), (134, 0), (46, 29)


class Reference(int):
    """Where something lies in the file. A field that is a plain int is a number."""


class File:
    def __init__(self):
        self.buffer = flatbuffers.Builder()
        self.subgraphs = []

    def text(self, text):
        return Reference(self.buffer.CreateString(text))

    def numbers(self, values, dtype=np.int32):
        return Reference(self.buffer.CreateNumpyVector(np.asarray(values, dtype)))

    def list(self, references):
        self.buffer.StartVector(4, len(references), 4)
        for reference in reversed(references):
            self.buffer.PrependUOffsetTRelative(reference)
        return Reference(self.buffer.EndVector())

    def table(self, fields):
        """`fields` are by slot. None leaves one out."""
        self.buffer.StartObject(16)
        for slot, value in fields.items():
            if isinstance(value, Reference):
                self.buffer.PrependUOffsetTRelativeSlot(slot, value, 0)
            elif value is not None:
                self.buffer.PrependInt32Slot(slot, value, None)
        return Reference(self.buffer.EndObject())

    def sparse_weights(self, count):
        """Zeros, in a few bytes."""
        stream = struct.pack("<BIIBBb", 1, count, 0, 1, 1, 0)
        return self.table({0: self.numbers(list(stream), np.uint8), 1: self.numbers([1], np.float32), 2: 2, 11: 1})


class Scope:
    """The main graph, or a subgraph. Each op makes one tensor, whose number it returns."""

    def __init__(self, file=None):
        self.file = file or File()
        self.ops = []

    def op(self, kind, inputs=(), parameters=None, name=None, weight_file=None):
        file = self.file
        if isinstance(parameters, dict):
            parameters = file.table(parameters)
        tag = kind[1] if parameters else None
        fields = {0: file.numbers(inputs), 1: tag, 2: parameters, 3: name, 4: file.numbers([len(self.ops)])}
        self.ops.append(file.table(fields | {5: kind[0], 7: weight_file}))
        return len(self.ops) - 1

    def input(self, *shape):
        return self.op(INPUT, parameters={0: self.file.numbers(shape), 2: 0})

    def constant(self, values):
        values = np.asarray(values)
        slot, element, dtype = (7, 1, np.float32) if values.dtype.kind == "f" else (5, 3, np.int32)
        fields = {0: self.file.numbers(values.shape), 2: element, slot: self.file.numbers(values.ravel(), dtype)}
        return self.op(CONST, parameters=fields)

    def _lists(self):
        return self.file.list([self.file.text(f"t{i}") for i in range(len(self.ops))]), self.file.list(self.ops)

    def loop(self, trips, x, body):
        """An ONNX loop. `body` takes a scope and the carried tensor, and gives the next one."""
        file, inner = self.file, Scope(self.file)
        arguments = [inner.input() for _ in range(3)]
        results = file.numbers([arguments[1], body(inner, arguments[2])])
        name = file.text(f"body{len(file.subgraphs)}")
        names, ops = inner._lists()
        file.subgraphs.append(file.table({0: name, 1: file.numbers(arguments), 2: results, 3: names, 4: ops}))
        return self.op(WHILE, [self.constant(trips), self.constant(1), x], {1: name})

    def save(self, folder):
        """Every tensor that no op reads is an output."""
        file = self.file
        names, ops = self._lists()
        file.buffer.Finish(file.table({3: ops, 7: names, 10: file.list(file.subgraphs)}))
        path = folder / "model.mnn"
        path.write_bytes(file.buffer.Output())
        return path
