"""The benchmarks of training run and do their arithmetic right. Nothing here depends on speed."""

import json
from dataclasses import dataclass, field

import pytest
from torch import nn

from benchmarks.held_out import HELD_OUT_NETS
from benchmarks.nets import NETS
from benchmarks.operations import operations_per_sample
from benchmarks.peers import Peer
from benchmarks.processes import RunError
from benchmarks.race import Cell, race
from benchmarks.throughput_tables import ALONE, AUTO, GRPC, ratio_table
from benchmarks.workload import HELD_OUT, MODELS, Workload
from benchmarks.zoo import ZOO
from tests.support import write_idx_dataset

SHAPE = (1, 28, 28)


def test_every_contender_is_measured(benchmark, tmp_path):
    result = benchmark(
        "benchmarks",
        *("--data", write_idx_dataset(tmp_path, train=70), "--json", tmp_path / "results.json"),
        *("--models", "lenet", "--batch-sizes", 16, 32, "--seconds", 0.002, "--rounds", 1),
        *("--peers", "ddp-scripted", "single-eager"),
    )
    assert result.returncode == 0, result.stderr

    results = json.loads((tmp_path / "results.json").read_text())
    assert results["cpu"] in result.stdout
    assert [cell["batch_size"] for cell in results["cells"]] == [16, 32]
    for cell in results["cells"]:
        assert list(cell["rounds"]) == [AUTO, GRPC, ALONE, "ddp-scripted", "single-eager"]
        [ours], [theirs] = cell["rounds"][AUTO], cell["rounds"]["ddp-scripted"]
        row = f"ddp-scripted, {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f}x ("
        assert f"| `lenet` | {cell['batch_size']} | {row}" in result.stdout


def test_a_failed_podring_stops_the_benchmark(benchmark, tmp_path):
    flags = ["--data", write_idx_dataset(tmp_path), "--variant=--no-such-flag", "--rounds", 1]
    result = benchmark("benchmarks.accuracy", *flags, "--peers", "ddp-eager", "--model", "mlp")
    assert result.returncode == 1
    assert "exited with 2" in result.stderr
    assert "| contender |" not in result.stdout


def test_a_folder_without_data_is_refused(benchmark, tmp_path):
    result = benchmark("benchmarks", "--data", tmp_path)
    assert result.returncode == 2
    assert "has no train-images-idx3-ubyte" in result.stderr


def test_accuracy_is_compared_on_the_same_steps_and_held_to_its_target(benchmark, tmp_path):
    result = benchmark(
        "benchmarks.accuracy",
        *("--data", write_idx_dataset(tmp_path, train=250), "--json", tmp_path / "results.json"),
        *("--model", "mlp", "--epochs", 3, "--lr", 0.03, "--rounds", 1, "--peers", "ddp-eager"),
        "--variant=--normalize 1000/1e6",  # Leaves nothing to learn from.
    )
    runs = json.loads((tmp_path / "results.json").read_text())
    [ours], [blind], [theirs] = runs.values()
    assert ours["steps"] == theirs["steps"] == 24
    assert min(ours["accuracy"], theirs["accuracy"]) >= 0.9 > blind["accuracy"]
    assert f"| {theirs['seconds'] / ours['seconds']:.2f}x (" in result.stdout
    assert result.returncode == 1
    assert "\npodring --normalize 1000/1e6 ended below 90%" in result.stderr


@pytest.mark.long
def test_a_failed_peer_gives_its_reason(tmp_path):
    workload = Workload(str(write_idx_dataset(tmp_path, train=10)), "mlp", 32, 1, 2)
    with Peer.start("ddp-eager", 2) as peer, pytest.raises(RunError, match="too few for a batch"):
        peer.samples_per_second(workload)


def figures_for_cnn(benchmark, module, folder, seconds):
    flags = ["--data", write_idx_dataset(folder), "--models", "cnn", "--rounds=1"]
    result = benchmark(module, *flags, f"--seconds={seconds}")
    assert result.returncode == 0, result.stderr
    model, *figures = result.stdout.splitlines()[-1].strip("| ").split(" | ")
    assert model == "`cnn`"
    return figures


@pytest.mark.long
def test_recovery_is_measured(benchmark, tmp_path):
    figures = figures_for_cnn(benchmark, "benchmarks.recovery", tmp_path, seconds=2)
    assert [figure[0].isdigit() for figure in figures[:5]] == [True] * 5


@pytest.mark.long
def test_watching_is_measured(benchmark, tmp_path):
    figures = figures_for_cnn(benchmark, "benchmarks.watching", tmp_path, seconds=4)
    assert [abs(float(figure.split("%")[0])) < 50 for figure in figures] == [True, True]


@pytest.mark.long
def test_saving_is_measured(benchmark, tmp_path):
    lost, added = figures_for_cnn(benchmark, "benchmarks.saving", tmp_path, seconds=3)
    assert abs(float(lost.split("%")[0])) < 50
    assert added.removeprefix("-").isdigit()


@dataclass
class Steady:
    name: str
    rate: float
    steps: list = field(default_factory=list)

    def samples_per_second(self, workload):
        self.steps.append(workload.steps)
        return self.rate


def test_only_the_fastest_peers_of_each_field_run_in_the_rounds():
    ours = Steady("ours", 10_000)
    close = [Steady("third", 940), Steady("first", 1000), Steady("second", 950)]
    clear = [Steady("slow", 80), Steady("fast", 100)]
    cell = race(Workload("", "mlp", 10, 0, 2), [ours], [close, clear], rounds=2, seconds=3)
    assert len(cell.heat) == 5
    assert list(cell.rounds) == ["ours", "first", "second", "fast"]
    assert ours.steps[-2:] == [3000, 3000]
    assert clear[1].steps[-2:] == [30, 30]


def test_ratios_are_taken_within_a_round_against_the_fastest_peer():
    rounds = {AUTO: [1000, 3000, 9000], GRPC: [500, 200, 3000], ALONE: [1000, 2000, 5000]}
    rounds |= {"ddp-eager": [2000, 90, 400], "horovod": [500, 100, 1000]}
    rounds |= {"single-eager": [2000, 2000, 2000]}
    table = ratio_table([Cell("mlp", 32, {}, rounds)], {"mlp": 1e6}, peak_flops=1e10)
    assert table.splitlines()[2].strip("| ").split(" | ") == [
        *("`mlp`", "32", "horovod, 500", "3,000", "9.00x (2.00 to 30.00)", "2.00x (1.00 to 3.00)"),
        *("1.50x (0.50 to 4.50)", "1.50x (1.00 to 1.80)", "30%"),
    ]


def test_the_held_out_nets_get_a_geometric_mean():
    rates = dict(zip(HELD_OUT, [2, 8], strict=True)) | {"lenet": 1000}
    cells = [Cell(m, 32, {}, {AUTO: [rate], "ddp-eager": [1]}) for m, rate in rates.items()]
    table = ratio_table(cells, dict.fromkeys(rates, 1), peak_flops=1)
    assert table.splitlines()[-1] == "| held-out nets, geometric mean | 32 |  |  | 4.00x |  |"


def test_every_model_can_be_chosen():
    assert sorted(MODELS) == sorted(ZOO | NETS | HELD_OUT_NETS)


def test_operations_are_those_of_direct_convolution():
    net = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8),
        nn.ConvTranspose2d(8, 2, 2, stride=2),
        nn.Flatten(),
        nn.Linear(2 * 28 * 28, 10),
    )
    first = 28 * 28 * 8 * 9  # Its input needs no gradient.
    rest = 14 * 14 * 8 * 9 + 14 * 14 * 8 * 2 * 4 + 2 * 28 * 28 * 10
    assert operations_per_sample(net, SHAPE) == 2 * (2 * first + 3 * rest)
