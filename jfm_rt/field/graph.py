"""Turns numpy code into an ONNX graph, by running it on symbols in place of arrays.

Equations are written once, for numpy. Training runs them as they are; a model file and the loop get the
graph, which onnxruntime runs in one call. What involves no symbol is computed now, and becomes a constant.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

if TYPE_CHECKING:
    import onnx

OPSET, IR_VERSION = 17, 8
OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    "exp": "Exp",
    "sqrt": "Sqrt",
}


class Symbol(NDArrayOperatorsMixin):
    """A float32 matrix that is not known yet."""

    def __init__(self, graph: "onnx.GraphProto", name: str) -> None:
        self._graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Symbol":
        return self._node(OPERATORS[ufunc.__name__], inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> "Symbol":
        return self._node({np.concatenate: "Concat"}[function], arguments[0], axis=0)

    def __getitem__(self, rows: slice) -> "Symbol":
        return self._node("Slice", [self, [rows.start], [rows.stop]])

    @property
    def T(self) -> "Symbol":
        return self._node("Transpose", [self])

    mT = T

    def reshape(self, *shape: int) -> "Symbol":
        return self._node("Reshape", [self, shape])

    def clip(self, low: float, high: float) -> "Symbol":
        return self._node("Clip", [self, low, high])

    def _node(self, operator: str, inputs: Sequence[Any], **attributes: Any) -> "Symbol":
        import onnx

        graph, names = self._graph, []
        for value in inputs:
            if not isinstance(value, Symbol):
                values = np.asarray(value, np.int64 if operator in ("Slice", "Reshape") else np.float32)
                graph.initializer.append(onnx.numpy_helper.from_array(values, f"c{len(graph.initializer)}"))
            names.append(value.name if isinstance(value, Symbol) else graph.initializer[-1].name)
        graph.node.append(onnx.helper.make_node(operator, names, [f"v{len(graph.node)}"], **attributes))
        return Symbol(graph, graph.node[-1].output[0])


def trace(function: Callable[..., Sequence[Any]], shapes: Sequence[Sequence[int | str]]) -> "onnx.GraphProto":
    """The graph of `function`, which takes matrices of these shapes. A name stands for any size."""
    import onnx

    graph = onnx.GraphProto(name="traced")
    graph.input.extend(_port("input", i, shape) for i, shape in enumerate(shapes))
    for i, result in enumerate(function(*(Symbol(graph, port.name) for port in graph.input))):
        graph.output.append(_port("output", i, [None, None]))
        if not result.name.startswith("v"):  # it is a port already
            result = result._node("Identity", [result])
        for names in [
            names for node in graph.node for names in (node.input, node.output) if result.name in names
        ]:
            names[:] = [graph.output[-1].name if name == result.name else name for name in names]
        result.name = graph.output[-1].name
    return graph


def as_model(graph: "onnx.GraphProto") -> "onnx.ModelProto":
    import onnx

    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="jfm-rt")


def _port(end: str, index: int, shape: Sequence[int | str | None]) -> "onnx.ValueInfoProto":
    import onnx

    return onnx.helper.make_tensor_value_info(f"{end}{index or ''}", onnx.TensorProto.FLOAT, shape)
