"""One network of a model file under onnxruntime: float32 rows in, float32 rows out."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnxruntime as ort

from jfm_rt.arrays import Array
from jfm_rt.field.graph import as_model, trace


class Network:
    def __init__(self, graph: bytes, batched: bool = True) -> None:
        self._recipe = graph, batched
        options = ort.SessionOptions()
        # A thread pool costs more than these small networks do.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_mem_reuse = batched  # which a tick's tiny tensors only pay for
        self.session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.input_name = self.session.get_inputs()[0].name
        self.input_width: int = self.session.get_inputs()[0].shape[1]

    @classmethod
    def of(cls, function: Callable[..., Sequence[Array]], shapes: Sequence[Sequence[int]]) -> "Network":
        """Numpy code on matrices of these shapes, as a network with a port for each."""
        return cls(as_model(trace(function, shapes)).SerializeToString(), batched=False)

    def __reduce__(self) -> tuple[type["Network"], tuple[bytes, bool]]:
        """A session cannot be pickled, so the loop's process makes its own."""
        return Network, self._recipe

    def __call__(self, rows: Array) -> Array:
        """Shape (B, inputs) to (B, outputs)."""
        output: Array = self.session.run(None, {self.input_name: rows.astype(np.float32)})[0]
        return output


class BoundNetwork:
    """A network tied to fixed buffers, for the loop: fill `input`, call `run`, read `output`.

    Each buffer holds all of its ports, one after the other. `inputs` and `outputs` are views of them by port.
    """

    def __init__(self, network: Network) -> None:
        session = network.session
        zeros = {
            port.name: np.zeros([size if isinstance(size, int) else 1 for size in port.shape], np.float32)
            for port in session.get_inputs()
        }
        self.input, self.inputs = _buffer(list(zeros.values()))
        self.output, self.outputs = _buffer(session.run(None, zeros))
        self._binding = binding = session.io_binding()
        for name, view in zip(zeros, self.inputs):
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(view))
        for port, view in zip(session.get_outputs(), self.outputs):
            binding.bind_ortvalue_output(port.name, ort.OrtValue.ortvalue_from_numpy(view))
        self.run = partial(session.run_with_iobinding, binding)


def _buffer(like: list[Array]) -> tuple[Array, list[Array]]:
    ends = np.cumsum([each.size for each in like])
    whole = np.zeros(ends[-1], np.float32)
    return whole, [part.reshape(each.shape) for part, each in zip(np.split(whole, ends[:-1]), like)]
