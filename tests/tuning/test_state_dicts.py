"""--init-weights reads what torch.save writes, and --new-head what was made for other classes."""

import argparse
import os
import pickle
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from benchmarks.zoo import ResNet20

pytestmark = pytest.mark.usefixtures("data")

# Only the head learns, so all else comes out as it went in.
JOB = ("train", "--data", "data.npz", "--model", "resnet20", "--num-executors", 1)
JOB += ("--freeze", "!fc", "--max-steps", 1, "--init-weights", "w.pth", "--output", "out")


def state(classes=3):
    torch.manual_seed(0)
    tensors = ResNet20((3, 12, 12), classes).state_dict()
    for tensor in tensors.values():
        tensor.copy_(torch.rand(tensor.shape) / 8 if tensor.is_floating_point() else 7)
    return tensors


def assert_body_is(expected):
    for name, tensor in load_file("out/model.safetensors").items():
        if not name.startswith("fc."):
            assert torch.equal(tensor, expected[name].to(tensor.dtype)), name


def refusal(podring, *flags):
    result = podring(*JOB, *flags, succeeds=False)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert "--init-weights w.pth" in line
    return line


def in_one_storage(tensors):
    floats = {name: t for name, t in tensors.items() if t.is_floating_point()}
    flat = torch.cat([t.flatten() for t in floats.values()]).repeat_interleave(2)[1::2]
    parts = flat.split([t.numel() for t in floats.values()])
    return tensors | {n: part.view(floats[n].shape) for n, part in zip(floats, parts, strict=True)}


def each(change):
    return lambda tensors: {name: change(tensor) for name, tensor in tensors.items()}


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("change", "wrap", "protocol"),
    [
        (in_one_storage, lambda t: {"epoch": 2**70, "state_dict": prefixed("module.", t)}, 2),
        (each(lambda t: t.half()), lambda t: {"model": t, "optimizer": {0: [0.1, None]}}, 4),
        (each(lambda t: t.bfloat16()), lambda t: {"model_state_dict": t}, 5),
        (each(lambda t: nn.Parameter(t.double())), lambda t: prefixed("_orig_mod.module.", t), 3),
        (each(lambda t: t.mT.contiguous().mT if t.dim() > 1 else t), lambda t: t, 2),
    ],
)
def test_each_form_of_a_state_dict(podring, zipped, change, wrap, protocol):
    tensors = change(state())
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(wrap(tensors), "w.pth", **options)
    podring(*JOB)
    assert_body_is(tensors)


def test_evaluation_takes_one(podring, data):
    model = ResNet20((3, 12, 12), 3).eval()
    torch.save(model.state_dict(), "w.pth")
    flags = ("--model", "resnet20", "--weights", "w.pth", "--normalize", "none")
    podring("predict", "--data", "data.npz", *flags, "--output", "scores.npy")
    expected = model(torch.from_numpy(data[0]))
    torch.testing.assert_close(torch.from_numpy(np.load("scores.npy")), expected)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def cut_short(**options):
    torch.save(state(), "w.pth", **options)
    os.truncate("w.pth", Path("w.pth").stat().st_size - 100)


def with_pickle(contents):
    with zipfile.ZipFile("w.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("w/data.pkl", contents)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: torch.save(nn.Linear(2, 2), "w.pth"), "torch.save(model.state_dict()"),
        (lambda: torch.save({"model": state(), "x": MakesFolder()}, "w.pth"), "'posix.mkdir'"),
        (lambda: torch.save({"args": argparse.Namespace()}, "w.pth"), "'argparse.Namespace'"),
        (lambda: torch.save({"net": state(), "epoch": 1}, "w.pth"), "under 'state_dict'"),
        (lambda: torch.jit.script(nn.Linear(2, 2)).save("w.pth"), "pass it as --model"),
        (lambda: Path("w.pth").write_bytes(pickle.dumps({})), "torch.save did not write"),
        (cut_short, "cut short"),
        (lambda: cut_short(_use_new_zipfile_serialization=False), "cut short"),
        (lambda: torch.save({"a": torch.ones(1).expand(1 << 40)}, "w.pth"), "far larger"),
        (lambda: with_pickle(b"(" * 1000), "limit of 100 levels"),
        (lambda: with_pickle(b"N" + b"\x94" * (1 << 22)), "opcodes"),
        (lambda: with_pickle(b"}q\0U\5modelh\0s."), "no dictionary of only tensors"),
    ],
)
def test_any_other_file_is_refused_and_not_run(podring, write, cause):
    write()
    assert cause in refusal(podring)
    assert not Path("ran").exists()


def test_a_new_head_must_be_asked_for(podring):
    torch.save(state(classes=10), "w.pth")
    assert "pass --new-head" in refusal(podring)
    assert "new head 'fc'; all other layers are from" in podring(*JOB, "--new-head").stderr
    assert_body_is(state(classes=10))


def test_a_new_head_replaces_one_of_the_same_size_or_another_name(podring):
    torch.save(state(), "w.pth")
    podring(*JOB, "--new-head", "--lr", 1e-9)
    assert load_file("out/model.safetensors")["fc.weight"].min() < -0.1

    torch.save({name.replace("fc.", "top."): t for name, t in state().items()}, "w.pth")
    assert "less its 'top'" in podring(*JOB, "--new-head", "--overwrite").stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t | {"conv1.weight": torch.ones(16, 1, 3, 3)}, "'conv1.weight' has shape"),
        (lambda t: t | {"fc.weight": torch.ones(10, 128)}, "'fc.weight' has shape"),
        (lambda t: t | {"layer1.3.conv1.weight": torch.ones(16, 16, 3, 3)}, "unexpected tensor"),
        (lambda t: {n: t[n] for n in t if not n.startswith("layer3")}, "no tensor 'layer3.0"),
        (lambda t: prefixed("backbone.", t), "no tensor 'conv1.weight'"),
    ],
)
def test_a_new_head_does_not_hide_a_wrong_file(podring, change, cause):
    torch.save(change(state(classes=10)), "w.pth")
    assert cause in refusal(podring, "--new-head")
    assert "--new-head" not in refusal(podring)


LANGUAGE_MODEL = """
from torch import nn

def model_creator(config):
    layers = [nn.Embedding(3, 8), *(nn.Linear(8, 8) for _ in range(config["depth"]))]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3, bias=False))
    if config["tied"]:
        model[-1].weight = model[0].weight
    return model
"""


@pytest.mark.parametrize(
    ("tied", "depth", "cause"), [(True, 3, "shares its weights"), (False, 8, "unexpected tensor")]
)
def test_a_new_head_refuses_a_tied_one_and_a_deeper_file(podring, tied, depth, cause):
    Path("model.py").write_text(LANGUAGE_MODEL)
    creator = runpy.run_path("model.py")["model_creator"]
    torch.save(creator({"depth": depth, "tied": tied}).state_dict(), "w.pth")
    np.savez("ids.npz", x=np.arange(6).reshape(6, 1) % 3, y=np.arange(6) % 3)
    job = ("--model", "model.py", "--config", "depth=3", "--config", f"tied={int(tied)}")
    job += ("--data", "ids.npz", "--init-weights", "w.pth", "--new-head")
    assert cause in podring("train", *job, succeeds=False).stderr
