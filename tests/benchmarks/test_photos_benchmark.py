"""The benchmark of photos runs. Nothing here depends on speed."""


def test_files_are_measured_beside_tensors_and_pytorchs_loader(benchmark):
    flags = ("--nets", "resnet18", "--files", 20, "--batch-sizes", 2)
    result = benchmark("benchmarks.photos", *flags, "--seconds", 0.1, "--rounds", 1)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ") for line in result.stdout.splitlines() if "resnet18" in line]
    assert [row[1] for row in rows] == ["podring on tensors", "ddp"]
    assert all(float(row[5].split("x")[0]) > 0 for row in rows)
