"""What a job that succeeds shows and writes."""

import contextlib
import os
import pty
import re
import select
import socket
import subprocess
import termios
import time

import pytest
from safetensors.numpy import load_file

from tests.e2e.results import metrics, summary, weights_hash
from tests.support import write_idx_dataset

OUTPUT_FILES = {
    "model.safetensors",
    "model.podring",
    "optimizer.safetensors",
    "metrics.jsonl",
    "summary.json",
    "report.html",
    "events.out.tfevents.podring",
}


def test_version_and_help_go_to_standard_output(podring):
    for arguments, pattern in [
        (
            ["--version"],
            r"^podring \d+\.\d+\.\d+\ngRPC \d(.|\n)*LibTorch \d.*\noneDNN \d.*\n"
            r"instruction set \w+",
        ),
        (["train", "--help"], "--num-executors"),
        (["data", "fetch", "--help"], "--mirror"),
    ]:
        result = podring(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        assert re.search(pattern, result.stdout)


def test_defaults(train, small_data):
    output = train("--data", small_data)
    spec = summary(output)["spec"]
    del spec["training"]["normalization"]["otherwise"]
    assert spec == {
        "name": "podring",
        "data": {
            "uri": str(small_data),
            "test_uri": "",
            "validation_split": 0,
            "label_column": "",
            "shape": "",
            "validation_uri": "",
            "labels": "CLASSES",
            "test_only": False,
            "class_order": "AUTO",
            "measures_labels": False,
            "ignore_columns": [],
            "rules": [],
            "validation_last": False,
            "image_folder": "",
        },
        "model": "lenet",
        "init_weights": "",
        "continue_from": "",
        "metrics": [],
        "training": {
            "replicas": 2,
            "epochs": 1,
            "max_steps": 0,
            "batch_size": 32,
            "shuffle": True,
            "seed": 0,
            "optimizer": {
                "kind": "SGD",
                "learning_rate": 0.01,
                "momentum": 0.9,
                "weight_decay": 0,
                "nesterov": False,
                "groups": [],
            },
            "engine": "AUTO",
            "precision": "FLOAT32",
            "wire_precision": "FLOAT32",
            "loss": {
                "kind": "CROSS_ENTROPY",
                "target": "CLASS",
                "label_smoothing": 0,
                "class_weights": [],
                "supplied": False,
            },
            "schedule": {"kind": "CONSTANT", "warmup_epochs": 0, "step_epochs": 0, "gamma": 0},
            "max_gradient_norm": 0,
            "input_normalizations": [],
            "normalization": {"kind": "AUTO", "mean": [0.5], "std": [0.5], "divisor": 255},
            "augmentation": {"crop_padding": 0, "flip": False, "erase_probability": 0},
            "selection": {
                "monitor": "ACCURACY",
                "keep_best": False,
                "patience": 0,
                "schedules": False,
            },
        },
        "cluster": {
            "master": "local",
            "num_executors": 2,
            "executor_cores": 1,
            "executor_memory_bytes": 0,
            "transport": "AUTO",
            "min_executors": 1,
            "max_executors": 0,
            "executor_timeout_seconds": 10,
        },
        "checkpoints": {
            "dir": str(output / "unfinished"),
            "every_steps": 0,
            "every_seconds": 0,
            "keep": 1,
            "superseded": [],
            "provisional": False,
        },
    }


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adam", {"learning_rate": 0.001, "weight_decay": 0, "beta1": 0.9, "beta2": 0.999}),
        ("adamw", {"learning_rate": 0.001, "weight_decay": 0.01, "beta1": 0.9, "beta2": 0.999}),
        ("rmsprop", {"learning_rate": 0.01, "weight_decay": 0, "momentum": 0, "beta2": 0.99}),
    ],
)
def test_defaults_follow_the_optimizer(train, small_data, name, settings):
    output = train("--data", small_data, "--optimizer", name, "--executor-memory", "2G")
    spec = summary(output)["spec"]
    assert spec["cluster"]["executor_memory_bytes"] == 2 << 30
    common = {"kind": name.upper(), "epsilon": 1e-8, "groups": []}
    assert spec["training"]["optimizer"] == common | settings


def test_summary_and_metrics_agree(train, small_data):
    launched = time.time()
    output = train("--data", small_data, "--model", "mlp", "--epochs", 3, "--max-steps", 20)
    result = summary(output)
    steps = [line for line in metrics(output) if line["type"] == "step"]
    epochs = [line for line in metrics(output) if line["type"] == "epoch"]

    assert {path.name for path in output.iterdir()} == OUTPUT_FILES
    assert (result["format_version"], result["recoveries"]) == (1, 0)
    assert (result["steps"], result["train_samples"], result["test_samples"]) == (20, 640, 64)
    assert result["isa"] in ("portable", "avx2", "avx512")
    assert launched < result["first_step_unix_seconds"] < time.time()
    assert 0 < result["startup_seconds"] < result["wall_seconds"] < time.time() - launched
    assert result["samples_per_second"] == pytest.approx(640 / steps[-1]["seconds"])

    assert (steps[0]["step"], steps[-1]["step"], steps[-1]["train_samples"]) == (1, 20, 640)
    assert [(line["epoch"], line["step"]) for line in epochs] == [(1, 8), (2, 16)]
    assert steps[0]["train_loss"] == pytest.approx(2.3, abs=0.1)
    assert epochs[0]["train_loss"] > epochs[1]["train_loss"] > result["train_loss"]


def test_batch_norm_counts_the_steps_of_every_run(train, small_data):
    job = ("--data", small_data, "--model", "cnn", "--num-executors", 1)
    first = train(*job, "--max-steps", 3) / "model.safetensors"
    second = train(*job, "--max-steps", 2, "--init-weights", first) / "model.safetensors"
    assert load_file(second)["bn1.num_batches_tracked"] == 5


def test_without_a_test_split_the_figures_are_null(train, tmp_path):
    for path in write_idx_dataset(tmp_path).glob("t10k-*"):
        path.unlink()
    result = summary(train("--data", tmp_path))
    assert (result["test_samples"], result["test_loss"], result["test_accuracy"]) == (0, None, None)


def test_every_layout_of_the_files_gives_the_same_weights(train, small_data, tmp_path):
    gzipped = write_idx_dataset(tmp_path / "gzipped", gzipped=True)
    for path in list(write_idx_dataset(tmp_path / "dotted").iterdir()):
        path.rename(path.with_name(path.name.replace("-idx", ".idx")))
    write_idx_dataset(tmp_path / "torchvision/FashionMNIST/raw")
    layouts = (small_data, gzipped, tmp_path / "dotted", tmp_path / "torchvision")
    assert len({weights_hash(train("--data", data, "--num-executors", 1)) for data in layouts}) == 1


def test_overwrite_replaces_only_its_own_files(podring, small_data, tmp_path):
    for name in ("summary.json", "notes.txt"):
        (tmp_path / name).write_text("old")
    result = podring("train", "--data", small_data, "--output", f"file://{tmp_path}", "--overwrite")
    assert result.returncode == 0, result.stderr
    assert {path.name for path in tmp_path.iterdir()} == OUTPUT_FILES | {"notes.txt"}
    assert summary(tmp_path)["steps"] == 8
    assert (tmp_path / "notes.txt").read_text() == "old"


def test_without_an_output_the_figures_are_logged_in_plain_lines(podring, small_data, tmp_path):
    result = podring("train", "--data", small_data, "--epochs", 2)
    assert (result.returncode, result.stdout) == (0, "")
    assert "nothing will be saved" in result.stderr
    assert re.search(r"epoch 2/2  step 16/16  loss \d\.\d+  \d+ samples/s\n", result.stderr)
    assert "test accuracy" in result.stderr
    assert "\x1b" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("columns", [100, 30])
def test_a_terminal_gets_a_bar_that_fits(bin_dir, small_data, columns):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    command = [bin_dir / "podring", "train", "--data", small_data, "--epochs", "3"]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = ""
        with contextlib.suppress(OSError):  # Linux's end of file on a terminal.
            while chunk := os.read(screen, 4096):
                shown += chunk.decode()
    os.close(screen)

    assert process.returncode == 0
    bars = re.findall(r"\r(epoch [^\r\n\x1b]*)\x1b\[K", shown)
    assert len(bars) >= 3
    assert max(map(len, bars)) < columns
    if columns == 100:
        full = r"epoch \d/3 \[#+-+\] +\d+%  loss \d\.\d+  \d+ samples/s  \d+:\d\d left"
        assert re.fullmatch(full, bars[-1])
    assert shown.endswith("on 64 samples\r\n")


def test_proxy_variables_are_ignored(podring, small_data):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
            env[name] = env[name.upper()] = url
        result = podring("train", "--data", small_data, "--transport", "grpc", env=env)
        callers, _, _ = select.select([proxy], [], [], 0)
    assert result.returncode == 0, result.stderr
    assert not callers


def test_the_driver_does_not_load_libtorch(bin_dir):
    libraries = subprocess.check_output(["ldd", bin_dir / "podring"], text=True)
    assert "libgrpc" in libraries
    assert not re.search("libtorch|libc10|libdnnl", libraries)


def test_the_example_trains_what_the_command_line_trains(bin_dir, train, small_data, tmp_path):
    command = [bin_dir / "podring-example", small_data, tmp_path]
    printed = subprocess.check_output(command, text=True, timeout=120)
    assert re.fullmatch(r"(epoch \d: loss .*\n){3}test accuracy .*\n", printed)
    assert weights_hash(tmp_path) == weights_hash(train("--data", small_data, "--epochs", 3))


def test_the_network_example_trains_and_uses_its_model(bin_dir, podring, small_data, tmp_path):
    command = [bin_dir / "podring-network-example", small_data, tmp_path / "out"]
    printed = subprocess.check_output(command, text=True, timeout=120)
    accuracy, first = re.search(r"test accuracy (.*)\n.* of class (\d)\n", printed).groups()
    assert float(accuracy) > 0.9
    assert "block.bn.running_mean" in load_file(tmp_path / "out/model.safetensors")
    podring("predict", "--model", "out", "--data", small_data, "--output", "p.csv")
    assert (tmp_path / "p.csv").read_text().splitlines()[1].startswith(f"0,{first},")


@pytest.mark.parametrize("flags", [(), ("--validation-split", 0.25)])
def test_only_a_model_that_was_never_scored_gets_a_warning(podring, tmp_path, flags):
    table = tmp_path / "table.csv"
    table.write_text("price,label\n" + "".join(f"{row / 7},{row % 2}\n" for row in range(64)))
    result = podring("train", "--data", table, "--epochs", 1, *flags)
    assert result.returncode == 0, result.stderr
    assert ("pass --test-data, or hold samples out" in result.stderr) == (not flags)
