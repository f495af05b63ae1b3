"""The benchmark of sequences runs. Nothing here depends on speed."""


def test_a_work_is_measured_beside_its_peer_and_the_peak(benchmark):
    flags = ("--works", "tcn-16", "--peers", "ddp", "--seconds", 0.1, "--rounds", 1)
    result = benchmark("benchmarks.sequences", *flags)
    assert result.returncode == 0, result.stderr
    (row,) = (line.split(" | ") for line in result.stdout.splitlines() if "tcn-16" in line)
    assert row[1] == "ddp"
    assert "x" in row[4]
    assert float(row[5].removesuffix("%")) >= 0
