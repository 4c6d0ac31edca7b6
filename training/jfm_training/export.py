"""Trained networks to one self-contained ONNX file, and their weights back out of it."""

from typing import Any

import onnx
import onnx.compose

from jfm_rt.field.graph import as_model
from jfm_rt.field.info import METADATA_KEY, ModelInfo, port_name
from jfm_training.recipe import FittedField, PretrainedFinger


def export(info: ModelInfo, fingers: list[FittedField]) -> bytes:
    """The model file's content."""
    graphs = [
        onnx.compose.add_prefix_graph(_graph(network), port_name(i, name, "input").removesuffix("input"))
        for i, fitted in enumerate(fingers)
        for name, network in fitted.networks.items()
    ]
    whole = onnx.GraphProto()
    for graph in graphs:
        whole.MergeFrom(graph)
    return _described(as_model(whole), info)


def with_info(content: bytes, info: ModelInfo) -> bytes:
    return _described(onnx.load_model_from_string(content), info)


def _described(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    content: bytes = model.SerializeToString()
    return content


def parents(content: bytes, info: ModelInfo) -> list[PretrainedFinger]:
    """Each finger of a model file, with its networks' `state_dict`s."""
    found = [PretrainedFinger(finger, {}) for finger in info.fingers]
    for tensor in onnx.load_model_from_string(content).graph.initializer:
        finger, network, key = tensor.name.split(".", 2)
        weights = found[int(finger.removeprefix("finger"))].weights
        weights.setdefault(network, {})[key] = onnx.numpy_helper.to_array(tensor).copy()
    return found


def _graph(network: Any) -> onnx.GraphProto:
    if isinstance(network, onnx.GraphProto):
        return network
    from jfm_training.torch_export import graph_of

    return graph_of(network)
