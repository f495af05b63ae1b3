"""The benchmarks on shaped links run. They need root. A slow machine cannot fail them."""

import json
import math

import pytest

from benchmarks import scaling
from benchmarks.all_reduce import GRPC, SIZES, share_table, time_peer, time_table
from benchmarks.network import Network
from tests.support import write_idx_dataset

LENET_BYTES = 4 * 44_426


def test_executors_train_through_their_shaped_links(bin_dir, tmp_path):
    data = write_idx_dataset(tmp_path, train=384)
    with Network.create(hosts=3) as network:
        testbed = scaling.Testbed(network, bin_dir, [], data, cores=2, seconds=0.001)
        profile = testbed.profile("lenet")
        run = testbed.run("lenet", profile, executors=3, megabits=30)
        third_host_sent = network.sent_bytes(2)
    assert LENET_BYTES < profile.gradient_bytes < 1.25 * LENET_BYTES
    assert third_host_sent > scaling.FEWEST_STEPS * LENET_BYTES
    assert run.step_seconds > 0.8 * run.job.wire_seconds


def test_a_bare_socket_cannot_beat_its_link():
    with Network.create(hosts=2) as network:
        network.shape(2e9)
        [seconds] = time_peer("socket", network, [16 << 20])
    assert seconds > 8 * (16 << 20) / 2e9


def test_all_reduce_is_measured_at_every_size(benchmark, tmp_path):
    flags = ["--links", "loopback", "--peers", "gloo", "--rounds", 1, "--json", tmp_path / "json"]
    result = benchmark("benchmarks.all_reduce", *flags)
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "json").read_text())["loopback"]
    assert list(figures) == [GRPC, "podring over shared memory", "Gloo"]
    for seconds in figures.values():
        assert list(map(int, seconds)) == SIZES
        assert seconds[str(SIZES[-1])] > seconds[str(SIZES[0])]
    assert f"| 64 MiB | {1e6 * figures[GRPC][str(64 << 20)][0]:,.1f} | " in result.stdout


def test_the_tables_of_all_reduce():
    figures = {GRPC: {2 << 20: [0.02, 0.04, 0.08]}, "Gloo": {2 << 20: [0.04, 0.02, 0.02]}}
    assert time_table(figures).endswith("| 2 MiB | 40,000.0 | 20,000.0 | 2.00x (0.50 to 4.00) |")
    assert share_table(figures, bits_per_second=8 * 100 * (2 << 20)).endswith(
        "| 2 MiB | 25.0% (12.5 to 50.0) | 50.0% (25.0 to 50.0) |"
    )


@pytest.mark.long
def test_scaling_is_measured_checked_and_predicted(benchmark, tmp_path):
    flags = ["--data", write_idx_dataset(tmp_path, train=3072), "--json", tmp_path / "json"]
    result = benchmark("benchmarks.scaling", *flags, "--seconds", 0.01)
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "json").read_text())
    assert max(run["job"]["executors"] for run in results["checked"]) == 16
    assert all(0 < run["step_seconds"] < math.inf for run in results["checked"])
    assert "| `cnn` | 1,024 | " in result.stdout.partition("PREDICTED")[2]


def test_the_cost_model_is_checked_on_what_it_has_not_seen():
    assert not set(scaling.FITTED) & set(scaling.CHECKED)
    for aspect in range(3):
        seen = {run[aspect] for run in scaling.FITTED}
        assert {run[aspect] for run in scaling.CHECKED} - seen
