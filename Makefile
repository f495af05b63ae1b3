# The short way in. CMake does the building, and works without this file against any prefix.
#
#   make             set up .env and build the programs into build/bin
#   make all         build the tests too
#   make run         train lenet on Fashion-MNIST with two executors
#   make test        build and run the tests; those on Kubernetes and NFS need root
#   make test-long   10,000 simulated schedules, planted bugs, chaos on pods, a half-hour soak,
#                    and the real TensorFlow, Spark and MLflow
#   make test-node   run jobs on a real kubelet and NFS mount in qemu, as root
#   make test-sanitized  the protocol's, the engine's and the readers' tests under sanitizers
#   make image       build the container image, and a second with Python for a script's driver;
#                    IMAGE=registry.example/podring:1 pushes them as :1 and :1-python, and
#                    IMAGE_FLAGS=--without-python or --without-torch builds less
#   make release     build a relocatable tarball, with the Helm chart, and the Python wheel into
#                    build/dist
#   make cluster     run the tests' Kubernetes cluster until Ctrl-C, as root
#   make bench       measure podring beside PyTorch and Horovod; pass options in BENCH_FLAGS
#   make bench-accuracy  measure the time to 90% beside PyTorch DDP, likewise
#   make bench-photos  measure nets on photos beside PyTorch, likewise
#   make bench-sequences  measure forecasting and text models beside PyTorch, likewise
#   make bench-tables  measure recommenders and tabular beside PyTorch, likewise
#   make bench-session  measure a warm session's calls, and an Optuna study beside PyTorch, likewise
#   make bench-keras  measure Keras models beside TensorFlow, likewise
#   make bench-all-reduce  measure the all-reduce beside Gloo and Open MPI, likewise, as root
#   make bench-delay  measure it on many hosts with delayed links, likewise, as root
#   make bench-scaling  measure up to 16 executors on shaped links and predict, likewise, as root
#   make bench-data  measure loading and streaming, likewise
#   make bench-recovery  measure the pause after a kill beside torchrun, likewise
#   make bench-saving  measure what saving by default costs a job, likewise
#   make bench-watching  measure what watching a job costs it, likewise
#   make bench-crowd  measure what up to 1,000 executors cost one driver
#   make bench-docs  measure the tables of docs/benchmarks.md afresh, likewise, as root
#   make lint        check formatting, and run the linters and the type checker
#   make format      rewrite the sources in the project's format
#   make clean       remove what was built; keep the environments, datasets and runs

export PATH := $(CURDIR)/.env/bin:$(CURDIR)/.env-cluster/bin:$(PATH)

JOBS ?= $(shell scripts/count-jobs.sh)
BUILD = .env/bin/cmake --build --preset release --parallel $(JOBS)
# Prints the dataset's folder, after getting the dataset if need be.
DATASET = scripts/get-fashion-mnist.sh
PROTOCOL_TESTS = coordinator_test collective_test simulation_test
MEMORY_TESTS = arena_test executor_test stages_test array_formats_test data_test fuzz_test \
    models_test record_formats_test
# $(call SANITIZED,PRESET,TESTS) builds and runs them. A test may also run once for each ISA.
SANITIZED = .env/bin/cmake --preset $1 --log-level=WARNING && \
    .env/bin/cmake --build --preset $1 --parallel $(JOBS) --target $2 && \
    .env/bin/ctest --preset $1 --tests-regex "^($$(echo $2 | tr ' ' '|'))"
CXX_SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.h')

.PHONY: programs all run test test-long test-node test-sanitized image release cluster bench \
    bench-accuracy bench-all-reduce bench-scaling bench-startup bench-data bench-recovery \
    bench-saving bench-photos bench-sequences bench-tables bench-watching bench-session \
    bench-keras bench-delay bench-crowd bench-docs instruments lint format clean configure \
    environment cluster-environment ecosystem-environment oldest-environment peers-environment \
    mpi-environment horovod-environment
# Ninja is parallel by itself, and two of them must not share a build folder.
.NOTPARALLEL:

programs: configure
	$(BUILD) --target driver/all executor/all examples/all

run: programs
	data=$$($(DATASET)) && build/bin/podring train --data "$$data" --model lenet \
	    --num-executors 2 --epochs 10 --output runs/lenet --overwrite

all: configure
	$(BUILD)

test: all cluster-environment
	.env/bin/ctest --preset release
	data=$$($(DATASET)) && PODRING_FASHION_MNIST="$$data" .env/bin/python -m pytest \
	    --numprocesses 2 --dist loadgroup

test-long: all cluster-environment ecosystem-environment oldest-environment
	.env/bin/python scripts/check_includes.py build
	PODRING_SIMULATION_SEEDS=0-9999 build/bin/simulation_test
	data=$$($(DATASET)) && PODRING_FASHION_MNIST="$$data" .env/bin/python -m pytest -m long -s
	data=$$($(DATASET)) && PODRING_FASHION_MNIST="$$data" .env-ecosystem/bin/python -m pytest \
	    -m 'not node' tests/ecosystem

test-node: programs cluster-environment
	data=$$($(DATASET)) && PODRING_FASHION_MNIST="$$data" .env/bin/python -m pytest -m node -v \
	    tests/node

test-sanitized: environment
	$(call SANITIZED,sanitize,$(PROTOCOL_TESTS) $(MEMORY_TESTS))
	$(call SANITIZED,sanitize-threads,$(PROTOCOL_TESTS))

image: programs cluster-environment
	.env/bin/python -m k8s.image $(IMAGE_FLAGS) $(IMAGE)

release: programs cluster-environment
	.env/bin/python -m release

cluster: programs cluster-environment
	.env/bin/python -m tests.cluster

instruments: programs
	$(BUILD) --target benchmarks/exchange/all

bench: programs horovod-environment
	data=$$($(DATASET)) && .env/bin/python -m benchmarks --data "$$data" $(BENCH_FLAGS)

bench-accuracy: programs
	data=$$($(DATASET)) && .env/bin/python -m benchmarks.accuracy --data "$$data" $(BENCH_FLAGS)

bench-all-reduce: instruments mpi-environment
	.env/bin/python -m benchmarks.all_reduce $(BENCH_FLAGS)

bench-delay: instruments mpi-environment
	.env/bin/python -m benchmarks.delay $(BENCH_FLAGS)

bench-photos: programs
	.env/bin/python -m benchmarks.photos $(BENCH_FLAGS)

bench-sequences: programs
	.env/bin/python -m benchmarks.sequences $(BENCH_FLAGS)

bench-tables: programs
	.env/bin/python -m benchmarks.tables $(BENCH_FLAGS)

bench-session: programs
	PYTHONPATH=python .env/bin/python -m benchmarks.session $(BENCH_FLAGS)

bench-keras: programs ecosystem-environment
	PYTHONPATH=python .env-ecosystem/bin/python -m benchmarks.keras_nets $(BENCH_FLAGS)

bench-startup: programs
	.env/bin/python -m benchmarks.startup $(BENCH_FLAGS)

bench-scaling: instruments
	data=$$($(DATASET)) && .env/bin/python -m benchmarks.scaling --data "$$data" $(BENCH_FLAGS)

bench-data: programs cluster-environment
	data=$$($(DATASET)) && .env/bin/python -m benchmarks.data --data "$$data" $(BENCH_FLAGS)

bench-recovery: programs
	data=$$($(DATASET)) && .env/bin/python -m benchmarks.recovery --data "$$data" $(BENCH_FLAGS)

bench-saving: programs
	data=$$($(DATASET)) && .env/bin/python -m benchmarks.saving --data "$$data" $(BENCH_FLAGS)

bench-watching: programs
	data=$$($(DATASET)) && .env/bin/python -m benchmarks.watching --data "$$data" $(BENCH_FLAGS)

bench-crowd: configure
	$(BUILD) --target crowd_benchmark
	@.env/bin/python -c 'from benchmarks.setting import cpu_name; print(cpu_name() + ".\n")'
	@build/bin/crowd_benchmark $(BENCH_FLAGS)

bench-docs: environment
	MAKEFLAGS=--no-print-directory BENCH_FLAGS= .env/bin/python -m benchmarks.page $(BENCH_FLAGS)

lint: configure
	@echo clang-format && .env/bin/clang-format --dry-run --Werror $(CXX_SOURCES)
	.env/bin/ruff format --check
	.env/bin/ruff check
	.env/bin/mypy
	.env/bin/shellcheck scripts/*.sh k8s/image/*.sh tests/node/guest/*.sh .ci/run
	$(BUILD) --target podring_proto podring_peer_proto
	.env/bin/run-clang-tidy -p build -j $(JOBS) -quiet -hide-progress \
	    -extra-arg=-isystem$(CURDIR)/.env/include '^(?!.*\.pb\.cc)'

format: environment
	@echo clang-format && .env/bin/clang-format -i $(CXX_SOURCES)
	.env/bin/ruff check --select I --fix
	.env/bin/ruff format

clean:
	rm -rf build build-sanitize build-sanitize-threads .mypy_cache .pytest_cache .ruff_cache

configure: environment
	.env/bin/cmake --preset release --log-level=WARNING

environment:
	@scripts/create-environment.sh environment.yml .env build build-sanitize build-sanitize-threads

cluster-environment:
	@scripts/create-environment.sh tests/cluster/environment.yml .env-cluster

# conda-forge's cryptography installs its own tests as a package `tests`, which would hide ours.
ecosystem-environment:
	@scripts/create-environment.sh tests/ecosystem/environment.yml .env-ecosystem
	@rm -rf .env-ecosystem/lib/python3.11/site-packages/tests

oldest-environment:
	@scripts/create-environment.sh tests/importing/oldest.yml .env-oldest

peers-environment: mpi-environment horovod-environment

mpi-environment:
	@scripts/create-environment.sh benchmarks/environment.yml .env-mpi

horovod-environment:
	@scripts/create-environment.sh benchmarks/horovod.yml .env-horovod
