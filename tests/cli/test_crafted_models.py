"""A small file that stands for a great deal is refused, or loaded, before it costs much."""

import crafted_models as kinds
import numpy as np
import pytest
from crafted_models import Scope
from measured import assert_cheap

MANY = 2000


def shared_weights(net):
    codes = net.file.numbers(np.ones(2**20), np.int8)
    coded = net.file.table({0: codes, 1: net.file.numbers([1], np.float32), 2: 4, 4: 0x3F800000})
    x = net.input(1, 2**20, 1, 1)
    for _ in range(MANY):
        net.op(kinds.CONVOLUTION, [x], {0: net.file.table({10: 1}), 3: coded})


def shared_side_file(net):
    x = net.input(1, 2**18)
    for index in range(MANY):
        spelling = net.file.text("./" * (index % 500) + "weights")
        net.op(kinds.SCALE, [x], {3: net.file.numbers([index, 2**20], np.int64)}, weight_file=spelling)


def names_of_side_files(net):
    x = net.input(1, 1)
    for index in range(MANY):
        spelling = net.file.text(f"{index}/../weights")
        net.op(kinds.SCALE, [x], {3: net.file.numbers([0, 4], np.int64)}, weight_file=spelling)


def shared_string(net):
    name, x = net.file.text("n" * 2**20), net.input(1)
    for _ in range(MANY):
        net.op(kinds.ABSOLUTE, [x], {}, name=name)


def shared_lists_of_strings(net):
    """The verifier alone would visit ten thousand million strings."""
    names = net.file.table({0: net.file.list([net.file.text("")] * 100_000)})
    net.op(kinds.IF, [net.input(1)], {2: net.file.list([names] * 100_000)})


def shared_tables(net):
    lists = net.file.list([net.file.table({})] * 100_000)
    x = net.input(1)
    for _ in range(MANY):
        net.op(kinds.IF, [x], {2: lists})


def shared_tables_in_a_large_file(net):
    net.file.numbers(np.zeros(2**21))
    shared_tables(net)


def tensors(net):
    net.input(1)
    names = net.file.list([net.file.text("")] * 200_000)
    net.file.subgraphs += [net.file.table({3: names})] * 2


def operands(net):
    net.op(kinds.CONCAT, [net.input(1)] * 2_000_000, {})


def shared_subgraph(net):
    def body(inner, x):
        for _ in range(MANY):
            x = inner.op(kinds.ABSOLUTE, [x], {})
        return x

    net.loop(1, net.input(1), body)
    net.file.subgraphs *= MANY


def sparse_layers(net):
    x = net.input(1, 2**27, 1, 1)
    for _ in range(100):
        net.op(kinds.CONVOLUTION, [x], {0: net.file.table({10: 1}), 3: net.file.sparse_weights(2**27)})


def weightless_layers(net):
    x = net.input(1, 2**14, 1, 1)
    for _ in range(MANY):
        net.op(kinds.CONVOLUTION, [x], {0: net.file.table({10: 2**13})})


def ranges(net):
    ends = [net.constant(value) for value in (0, 2**20, 1)]
    for _ in range(MANY):
        net.op(kinds.RANGE, ends)


def host_steps_on_a_constant(net):
    ones = net.op(kinds.FILL, [net.constant([2**20]), net.constant(1.0)])
    for _ in range(MANY):
        net.op(kinds.UNIQUE, [ones])


def shape_from_a_long_product(net):
    ones = net.op(kinds.FILL, [net.constant([4096, 4096]), net.constant(1.0)])
    total = net.op(kinds.REDUCTION, [net.op(kinds.MATMUL, [ones, ones])], {})
    net.op(kinds.FILL, [total, net.input()])


def long_list_in_a_loop(net):
    def body(inner, x):
        half = inner.op(kinds.SPLIT, [x], {1: net.file.numbers(np.ones(2**20)), 2: 3})
        return inner.op(kinds.ABSOLUTE, [half], {})

    net.loop(10_000, net.input(1), body)


def long_name_in_a_loop(net):
    name = net.file.text("n" * 2**20)
    net.loop(10_000, net.input(1), lambda inner, x: inner.op(kinds.ABSOLUTE, [x], {}, name=name))


def wide_op_in_a_loop(net):
    def body(inner, x):
        return inner.op(kinds.REDUCTION, [inner.op(kinds.CONCAT, [x] * 1000, {})], {3: 1})

    net.loop(5000, net.input(1), body)


def loops_in_a_loop(net):
    def body(outer, x):
        return outer.loop(10_000, x, lambda inner, y: inner.op(kinds.ABSOLUTE, [y], {}))

    net.loop(10_000, net.input(1), body)


def constants_in_loops(net, size=1):
    """Steps are folded, and every result stays in the graph."""

    def body(outer, x):
        return outer.loop(10_000, x, lambda inner, y: inner.op(kinds.ABSOLUTE, [y], {}))

    net.op(kinds.ADD, [net.input(1), net.loop(10_000, net.constant(np.ones(size)), body)], {})


def large_constants_in_loops(net):
    constants_in_loops(net, 1000)


def copies_of_a_tensor_list(net):
    x, first = net.input(1), net.constant(0)
    items = net.op(kinds.NEW_LIST, [net.constant(20_000)])
    for _ in range(5000):
        net.op(kinds.LIST_SIZE, [net.op(kinds.WRITE_LIST, [items, first, x, items])])


REFUSED = {
    shared_weights: "same lists or strings",
    shared_side_file: "same weights",
    names_of_side_files: "1024 weight files",
    shared_string: "same lists or strings",
    shared_lists_of_strings: "same lists or strings",
    shared_tables: "same lists or strings",
    shared_subgraph: "same lists or strings",
    shared_tables_in_a_large_file: "tables, lists and strings",
    tensors: "400000 tensors",
    operands: "2000000 operands",
    sparse_layers: "weights are past the limit",
    weightless_layers: "random weights",
    ranges: "that the model computes",
    host_steps_on_a_constant: "that the model computes",
    shape_from_a_long_product: "that the model computes",
    long_list_in_a_loop: "that the model computes",
    long_name_in_a_loop: "that the model computes",
    wide_op_in_a_loop: "loops unrolled",
    loops_in_a_loop: "loops unrolled",
    constants_in_loops: "loops unrolled",
    large_constants_in_loops: "loops unrolled",
    copies_of_a_tensor_list: "that the model computes",
}


def sums_of_one_constant(net):
    values = net.constant(np.ones(2**20))
    for _ in range(MANY):
        net.op(kinds.REDUCTION, [values], {})


def copies_of_one_constant(net):
    values = net.constant(np.ones(2**20))
    for _ in range(MANY):
        net.op(kinds.ABSOLUTE, [values], {})


def one_long_name_among_many(net):
    x, scale = net.input(1, 1), {1: net.file.numbers([1], np.float32)}
    x = net.op(kinds.SCALE, [x], scale, name=net.file.text("n" * 2**20))
    for _ in range(MANY):
        x = net.op(kinds.SCALE, [x], scale)


def axes_that_never_merge(net):
    net.op(kinds.PERMUTE, [net.input(2**22, *[2] * 7)], {0: net.file.numbers([0, 7, 6, 5, 4, 3, 2, 1])})


def saved(build, folder):
    (folder / "weights").write_bytes(bytes(2**21))
    build(net := Scope())
    return net.save(folder)


@pytest.mark.parametrize("build", REFUSED)
def test_is_refused_cheaply(runner, build):
    message = assert_cheap(runner, build.__name__, ["info", saved(build, runner.folder)], status=3)
    assert "limit" in message and REFUSED[build] in message


@pytest.mark.parametrize(
    "build", [sums_of_one_constant, copies_of_one_constant, one_long_name_among_many, axes_that_never_merge]
)
def test_is_loaded_cheaply(runner, build):
    assert_cheap(runner, build.__name__, ["info", saved(build, runner.folder)], status=0)


def test_a_few_layers_may_share_their_weights(runner):
    net = Scope()
    x, doubling = net.input(1, 2**20), net.file.table({1: net.file.numbers(np.full(2**20, 2), np.float32)})
    for _ in range(3):
        x = net.op(kinds.SCALE, [x], doubling)
    np.save(runner.folder / "x.npy", np.ones((1, 2**20), np.float32))
    runner(net.save(runner.folder), "x.npy", "-o", "y.npy")
    assert (np.load(runner.folder / "y.npy") == 8).all()


def test_constants_past_the_allowance_are_computed_on_the_device(runner):
    net = Scope()
    total = net.input(1)
    for value in range(24):
        values = net.op(kinds.FILL, [net.constant([2**20]), net.constant(float(value))])
        total = net.op(kinds.ADD, [total, net.op(kinds.REDUCTION, [values], {0: 4})], {})
    np.save(runner.folder / "x.npy", np.zeros(1, np.float32))
    runner(net.save(runner.folder), "x.npy", "-o", "y.npy")
    assert np.load(runner.folder / "y.npy").tolist() == [sum(range(24))]
