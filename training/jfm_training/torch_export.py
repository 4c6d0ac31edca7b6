"""A torch module as an ONNX graph, checked against it."""

import io
import warnings

import numpy as np
import onnx
import torch

from jfm_rt.errors import JfmError
from jfm_rt.field.graph import OPSET, as_model
from jfm_rt.field.network import Network

TOLERANCE = 1e-3  # of the largest output
# (message, module) patterns. Any other warning of the exporter is shown.
EXPECTED_WARNINGS = [
    # Its own deprecation, for which pyproject.toml bounds torch's version.
    ("You are using the legacy TorchScript-based ONNX export", ""),
    ("The feature will be removed", r"torch\.onnx\."),
    # Sizes that the trace fixes, and that are fixed: the count of tokens, the LSTM's widths.
    ("Using len to get|Converting a tensor to a Python integer", r"jfm_training\.paper\.networks"),
    ("Converting a tensor to a Python boolean", r"torch\.nn\.modules\.rnn"),
    # Padding is exported with a reversed slice, which is left for onnxruntime to fold.
    ("Constant folding - Only steps=1", r"torch\.onnx\."),
    # `graph_of` checks each network at another batch size than it was traced with.
    ("Exporting a model to ONNX with a batch_size other than 1", r"torch\.onnx\."),
]


def graph_of(network: torch.nn.Module) -> onnx.GraphProto:
    network = network.cpu().eval()
    width = network.input_width
    assert isinstance(width, int)
    rows = 0.1 * torch.randn(7, width, generator=torch.Generator().manual_seed(0))
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        for message, module in EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message, module=module)
        # The tracing exporter needs no further package and takes a fraction of a second. Unfolded and kept
        # as inputs, the weights keep their `state_dict` names; onnxruntime folds them when it loads.
        torch.onnx.export(
            network,
            (rows[:2],),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    graph = onnx.load_model_from_string(buffer.getvalue()).graph
    del graph.input[1:]
    exported = {tensor.name for tensor in graph.initializer}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(value.numpy(), key)
        for key, value in network.state_dict().items()
        if key not in exported
    )
    with torch.no_grad():
        expected = network(rows).numpy()
    error = np.abs(Network(as_model(graph).SerializeToString())(rows.numpy()) - expected).max()
    if not error <= TOLERANCE * np.abs(expected).max() + 1e-7:
        raise JfmError(
            f"The exported network differs from the trained one by {error:.3g}, so no model was written. "
            "Look for wild values with `jfm inspect`, or install the torch version of constraints.txt."
        )
    return graph
