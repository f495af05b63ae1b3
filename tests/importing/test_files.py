"""The files that torch.export and TorchScript write, and others that users take for them."""

import io
import random
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as f

from tests.importing.steps import podring_step, pytorch_step, save_batch, save_state

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

SHAPE = (2, 6, 6)
DYNAMIC = ({0: torch.export.Dim.AUTO},)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(4)
        self.fc = nn.Linear(144, 3)

    def forward(self, x):
        return self.fc(self.norm(self.conv(x)).tanh().view(x.size(0), -1))


class Rich(nn.Module):
    """Tied and strided weights, constants, infinity, a block without gradients, and sizes."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3, padding=1).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(4)
        self.rnn = nn.LSTM(6, 6, batch_first=True)
        self.first = nn.Linear(6, 6)
        self.second = nn.Linear(6, 6)
        self.second.weight = self.first.weight
        self.fc = nn.Linear(144, 3)
        self.fc.bias.requires_grad_(False)
        self.register_buffer("mask", torch.ones(6, 6).triu(1).bool())

    def forward(self, x):
        x = self.norm(self.conv(x)).masked_fill(self.mask, float("-inf")).softmax(-1)
        with torch.no_grad():
            scale = x.amax(dim=[1, 2, 3], keepdim=True)
        x = x / scale * torch.tensor([1.0, 2.0, 3.0, 1.0, 2.0, 3.0])
        x = self.second(self.first(self.rnn(x.reshape(x.size(0) * 4, 6, 6))[0]).tanh())
        return self.fc(x.reshape(-1, 144))


def exported(model, path, example=4, shapes=DYNAMIC):
    program = torch.export.export(model, (torch.zeros(example, *SHAPE),), dynamic_shapes=shapes)
    torch.export.save(program, path)


def scripted(model, path):
    torch.jit.script(model).save(path)


def traced(model, path):
    torch.jit.trace(model, torch.randn(4, *SHAPE), check_trace=False).save(path)


def for_a_fixed_batch(model, path):
    exported(model, path, shapes=None)


def scripted_in_eval_mode(model, path):
    scripted(model.eval(), path)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "save"),
    [
        (Rich, exported),
        (Rich, scripted),
        (Rich, traced),
        (Plain, for_a_fixed_batch),
        (Plain, scripted_in_eval_mode),
    ],
)
def test_a_saved_model_trains_and_predicts(make, save, train, bin_dir, tmp_path):
    model, file = make(), tmp_path / "model.pt2"
    save(model, file)
    x, y = torch.randn(11, *SHAPE), torch.arange(11) % 3
    data = save_batch(tmp_path / "batch.npz", x, y)
    theirs = pytorch_step(model.train(), lambda m, x, y: f.cross_entropy(m(x), y), x, y, x.dtype)
    torch.testing.assert_close(podring_step(train, file, data), dict(theirs), rtol=1e-4, atol=3e-3)

    command = [bin_dir / "podring", "predict", "--model", file, "--data", data]
    subprocess.run([*command, "--output", tmp_path / "scores.npy"], check=True, timeout=60)
    torch.testing.assert_close(torch.tensor(np.load(tmp_path / "scores.npy")), model.eval()(x))


class Looping(Plain):
    def forward(self, x):
        return self.fc(torch.stack([self.conv(sample).flatten() for sample in x]))


class Branching(Plain):
    def forward(self, x):
        return self.fc(self.conv(x if x.sum() > 0 else -x).flatten(1))


def decomposed(model, path):
    program = torch.export.export(model, (torch.zeros(4, *SHAPE),), dynamic_shapes=DYNAMIC)
    torch.export.save(program.run_decompositions({}), path)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: exported(Plain().eval(), path), "call model.train()"),
        (lambda path: traced(Plain().eval(), path), "saved in eval mode"),
        (lambda path: for_a_fixed_batch(Rich(), path), "dynamic_shapes="),
        (lambda path: exported(Looping(), path), "only on batches of 4"),
        (lambda path: decomposed(Plain(), path), "run_decompositions"),
        (lambda path: scripted(Branching(), path), "torch.where"),
        (lambda path: scripted(nn.Linear(5, 3), path), "does not run on samples of shape 2x6x6"),
        (lambda path: torch.jit.freeze(torch.jit.script(Plain().eval())).save(path), "freeze"),
        (lambda path: torch.save(Plain().state_dict(), path), "torch.save"),
        (lambda path: save_state(path, Plain()), "--init-weights"),
        (lambda path: path.write_text("<!DOCTYPE html>"), "no model that podring reads"),
        (lambda path: path.write_bytes(b""), "is no model"),
    ],
)
def test_a_file_that_cannot_train_is_explained(write, cause, refusal, tmp_path):
    write(tmp_path / "model.pt2")
    assert cause in refusal(tmp_path / "model.pt2", "--shape", "2x6x6")


@pytest.mark.parametrize("save", [exported, scripted])
def test_a_damaged_file_is_noticed(save, refusal, tmp_path):
    model, file = Plain(), tmp_path / "model.pt2"
    save(model, file)
    whole = file.read_bytes()
    weight = model.fc.weight.detach().numpy().tobytes()
    for damaged in (whole[: len(whole) // 2], whole.replace(weight, bytes(len(weight)))):
        file.write_bytes(damaged)
        assert "cut short or damaged" in refusal(file, "--shape", "2x6x6")


def test_a_changed_graph_is_imported_or_refused(run_import, tmp_path):
    exported(Plain(), original := io.BytesIO())
    with zipfile.ZipFile(original) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    choose = random.Random(0).choice
    codes = set()
    for _ in range(12):
        name = choose([name for name in members if name.endswith(("model.json", "s_config.json"))])
        text = members[name]
        place = choose(
            [i for i in range(2, len(text)) if text[i - 2 : i] == b": " and text[i] < 58] or [0]
        )
        changed = text[:place] + choose([b"-", b"9", b"9999999999"]) + text[place:]
        with zipfile.ZipFile(tmp_path / "model.pt2", "w") as archive:
            for member, contents in (members | {name: changed}).items():
                archive.writestr(member, contents)
        result = run_import(tmp_path / "model.pt2")
        assert (result.returncode, result.stderr.count("\n")) in [(0, 1), (2, 1)], result.stderr
        codes.add(result.returncode)
    assert 2 in codes
