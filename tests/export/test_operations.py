"""Each operation gives in ONNX Runtime what it gives in PyTorch."""

import pytest
import torch
from torch import nn

from tests.export.cases import GROUPS, SAMPLE_DIMS
from tests.export.serving import assert_close


class SideBySide(nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleList(case for case in cases.values() if isinstance(case, nn.Module))
        with torch.no_grad():  # Away from the ones and zeros that would hide a mix-up.
            for tensor in self.state_dict().values():
                if tensor.is_floating_point():
                    tensor += 0.3 * torch.rand_like(tensor)

    def columns(self, x):
        for name, case in self.cases.items():
            results = case(x)
            for place, result in enumerate([results] if torch.is_tensor(results) else results):
                yield f"{name} [{place}]", result.reshape(x.shape[0], -1)

    def forward(self, x):
        return torch.cat([columns for _, columns in self.columns(x)], dim=1).float()


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("group", GROUPS)
def test_operations(group, imported, export, subtests):
    torch.manual_seed(0)
    model = SideBySide(group()).eval()
    served = export(imported(model, torch.randn(SAMPLE_DIMS)))
    for count in (1, 5):
        batch = torch.randn(count, *SAMPLE_DIMS)
        expected = dict(model.columns(batch))
        widths = [columns.shape[1] for columns in expected.values()]
        for name, actual in zip(
            expected, torch.tensor(served(batch)).split(widths, 1), strict=True
        ):
            with subtests.test(name, batch=count):
                assert_close(actual.numpy(), expected[name].detach().float())
