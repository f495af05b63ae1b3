"""An exported file, as a user who serves it sees it."""

import numpy as np
import onnx
import onnxruntime
import torch

onnxruntime.disable_telemetry_events()


class Served:
    def __init__(self, path, log):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        (self.input,) = self.session.get_inputs()
        (self.output,) = self.session.get_outputs()
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.log = log

    def __call__(self, batch):
        return self.session.run(["output"], {"input": np.asarray(batch)})[0]


def assert_close(actual, expected):
    """To rounding, on the scale of the largest value."""
    expected = np.asarray(expected)
    assert np.isfinite(expected).all()
    scale = np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * scale, strict=True)


def assert_predicts_as(served, model, samples):
    """At batch size 1 and with all samples at once."""
    for batch in (samples[:1], samples):
        with torch.no_grad():
            assert_close(served(batch), model.eval()(batch))
