"""The benchmark of tables runs. Nothing here depends on speed."""


def test_each_work_is_measured_beside_its_peer(benchmark):
    works = ["ncf-512", "tabular"]
    flags = ("--peers", "eager", "--samples", 2048, "--seconds", 0.1, "--rounds", 1)
    result = benchmark("benchmarks.tables", "--works", *works, *flags)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if "eager" in line]
    assert [row[0].strip("| ") for row in rows] == works
    assert all("x" in row[-1] for row in rows)
