import numpy as np
import pytest

from pipeline import ModelError, TensorInfo
from pipeline.graph.program import Operation, Program, in_dependency_order
from pipeline.graph.specialise import specialise
from workloads.nodes import Origin


def operations(text):
    """ "xa>b" reads x and a, and writes b."""
    pairs = [each.split(">") for each in text.split()]
    return [Operation("Op", Origin(out), tuple(reads), (out,), abs) for reads, out in pairs]


def test_operations_are_sorted_and_otherwise_keep_their_order():
    ordered = in_dependency_order(operations("ab>c x>b x>a x>d"), {"x"})
    assert [each.origin.name for each in ordered] == ["b", "a", "c", "d"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c>d xc>a a>b b>c", "cycles, but these nodes form one: 'c' -> 'a' -> 'b' -> 'c'"),
        ("a>a", "'a' -> 'a'"),
        ("z>a", r"node 'a' \(Op\) reads 'z', which nothing produces"),
        ("x>a x>a", "writes 'a', which already has a value"),
        ("x>x", "writes 'x', which already has a value"),
    ],
)
def test_an_invalid_graph_is_described(text, message):
    with pytest.raises(ModelError, match=message):
        in_dependency_order(operations(text), {"x"})


def test_an_operation_that_trips_over_its_inputs_is_named_with_them():
    inputs = {"x": TensorInfo((2,), np.int8)}
    needs_an_image = Operation("Op", Origin("pool"), ("x",), ("y",), lambda x: x.shape[3])
    with pytest.raises(ModelError, match=r"node 'pool' \(Op\) cannot be applied to int8\[2\]"):
        specialise(Program(inputs, {"y": inputs["x"]}, [needs_an_image]), inputs)
