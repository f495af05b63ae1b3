"""The benchmarks on shaped links run. They need root. A slow machine cannot fail them."""

import json
import math

import pytest

from benchmarks import all_reduce, delay, ranks
from benchmarks.all_reduce import GRPC, SIZES
from benchmarks.network import Link, Network
from benchmarks.scaling import __main__ as scaling
from benchmarks.scaling import subjects, testbed
from tests.support import write_idx_dataset


def test_executors_train_through_their_links_and_send_what_is_modelled(bin_dir, tmp_path):
    lenet = subjects.prepare("lenet", None, write_idx_dataset(tmp_path, train=640), tmp_path)
    bed = testbed.Testbed(bin_dir, flags=[], seconds=0.001)
    profile = bed.profile(lenet)
    assert 4 * profile.dense_floats == delay.LENET_BYTES
    run = bed.run(profile, executors=5, link=Link(100e6, 1e-3))
    assert run.sent_bytes == pytest.approx(run.job.traffic.most.sent_bytes, rel=0.15)
    assert run.step_seconds > 0.7 * run.job.wire_seconds


def test_a_socket_cannot_beat_its_links_rate_or_delay(bin_dir):
    with Network.create(2, Link(2e9, 0.02), bin_dir) as network:
        [tiny] = ranks.python_peer("socket").seconds(network, [4], "--in-a-row=10")
        [large] = ranks.tls_socket(bin_dir, 1 << 18).seconds(network, [16 << 20])
    assert tiny > 0.5 * 0.02
    assert large > 8 * (16 << 20) / 2e9


def test_all_reduce_is_measured_at_every_size(benchmark, tmp_path):
    flags = ["--links", "loopback", "--peers", "gloo", "grpc++-16k", "--rounds", 1]
    result = benchmark("benchmarks.all_reduce", *flags, "--json", tmp_path / "json")
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "json").read_text())["loopback"]
    assert list(figures) == ["shared memory", GRPC, "Gloo", "grpc++, 16 KiB frames"]
    for seconds in figures.values():
        assert list(map(int, seconds)) == SIZES
        assert seconds[str(SIZES[-1])] > seconds[str(SIZES[0])]
    assert f" | {1e6 * figures[GRPC][str(64 << 20)][0]:,.1f} | " in result.stdout


def test_a_contender_counts_with_its_best_tuning_at_each_size():
    tunings = [lambda _: [1, 5], lambda _: [2, 3]]
    assert all_reduce.measure({"a": tunings}, [4, 8], rounds=2) == {"a": {4: [1, 1], 8: [3, 3]}}


def test_the_tables_of_all_reduce():
    figures = {GRPC: {2 << 20: [0.02, 0.04, 0.08]}, "Gloo": {2 << 20: [0.04, 0.02, 0.02]}}
    assert all_reduce.time_table(figures).endswith("| 2 MiB | 40,000.0 | 20,000.0 |")
    assert all_reduce.ratio_table(figures).endswith("| 2 MiB | 2.00x (0.50 to 4.00) |")
    assert all_reduce.share_table(figures, bits_per_second=8 * 100 * (2 << 20)).endswith(
        "| 2 MiB | 25.0% (12.5 to 50.0) | 50.0% (25.0 to 50.0) |"
    )


def test_no_order_of_a_sum_beats_the_delay_of_its_hops(benchmark, tmp_path):
    flags = ["--hosts", 5, "--megabits", 1000, "--delay-ms", 10, "--peers", "ring"]
    flags += ["--repeats", 3, "--rounds", 1, "--json", tmp_path / "json"]
    result = benchmark("benchmarks.delay", *flags)
    assert result.returncode == 0, result.stderr
    [race] = json.loads((tmp_path / "json").read_text())
    [tree], [ring] = race["seconds"].values()
    assert tree > 2 * 0.01
    assert ring > 7 * 0.01
    assert f"| ring | 5 | 1 | {1000 * ring:.1f} | {1000 * tree:.1f} | " in result.stdout


@pytest.mark.long
def test_scaling_is_measured_checked_and_predicted(benchmark, tmp_path):
    flags = ["--data", write_idx_dataset(tmp_path, train=3072), "--json", tmp_path / "json"]
    result = benchmark("benchmarks.scaling", *flags, "--seconds", 0.01)
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "json").read_text())
    assert max(run["executors"] for run in results["checked"]) == 16
    assert all(0 < run["step_seconds"] < math.inf for run in results["checked"])
    predictions = result.stdout.partition("Predicted, not measured")[2]
    assert all(f"| `{model}` | " in predictions for model in ("lenet", "ncf", "gpt"))


def test_the_cost_model_is_checked_on_what_it_has_not_seen():
    assert not set(scaling.FITTED) & set(scaling.CHECKED)
    for aspect in range(3):
        seen = {run[aspect] for run in scaling.FITTED}
        assert {run[aspect] for run in scaling.CHECKED} - seen
