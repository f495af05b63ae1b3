"""The simulation must catch each of these bugs, planted in a copy of the real source."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

POOL = "driver/coordination/executor_pool.cc"
SUPERVISOR = "driver/coordination/supervisor.cc"
LOOP = "executor/recovery/training_loop.cc"
ALL_REDUCE = "executor/collective/all_reduce.cc"
SCHEDULE = "executor/collective/schedule.cc"
# The file, a piece of it, and what takes its place.
BUGS = {
    "no state is handed over": (SUPERVISOR, "join.set_donor(", "static_cast<void>("),
    "the donor is any executor": (
        SUPERVISOR,
        "foremost = Foremost(members)",
        "foremost = members.begin()->first",
    ),
    "a pending validation is overlooked": (
        SUPERVISOR,
        "{state.steps(), state.epochs()}",
        "{state.steps(), 0}",
    ),
    "the last holder leaves unsaved": (
        SUPERVISOR,
        "while (Lags(staying, NewestSteps(states)))",
        "while (false && Lags(staying, 0))",
    ),
    "no second holder is asked to save": (
        SUPERVISOR,
        "saved || pool_.IsReady(Foremost(states))",
        "true",
    ),
    "a pause is no proof of a step": (SUPERVISOR, "|| pause_.progress().steps() > 0", ""),
    "an old group's link failure counts": (
        SUPERVISOR,
        "report.has_broken() && current",
        "report.has_broken()",
    ),
    "a broken link is never resolved": (SUPERVISOR, "link_failures_.Add(", "LinkFailures().Add("),
    "a loss goes unnoticed": (SUPERVISOR, "std::ranges::any_of(hosts_, is_gone) ||", ""),
    "a progress report counts twice": (
        SUPERVISOR,
        "progress_report.steps() <= reported_.steps()",
        "progress_report.steps() < reported_.steps()",
    ),
    "a newcomer is ready before it is set up": (
        POOL,
        "!found->second.pending;",
        "true;",
    ),
    "a dismissed executor is heard": (
        POOL,
        "executors_.at(executor).state = Executor::State::kGone;",
        "",
    ),
    "a joiner takes only the arrays": (
        LOOP,
        "train_state_ = checkpoint.header.train_state();",
        "*train_state_.mutable_latest() = checkpoint.header.train_state().latest();",
    ),
    "an epoch's end goes unreported": (LOOP, "epoch.steps() > join.reported_steps()", "false"),
    "a checkpoint is not agreed on": (LOOP, "if (!agreed) return", "if (false) return"),
    "a new group is not told the decisions": (
        SUPERVISOR,
        "*join.mutable_decisions() = decisions_;",
        "",
    ),
    "the driver forgets a decision": (SUPERVISOR, "decisions_.MergeFrom(decision);", ""),
    "a checkpoint lacks the decisions": (
        LOOP,
        "*header.mutable_decisions() = decisions_;",
        "header.clear_decisions();",
    ),
    "a joiner misses a plateau's rates": (
        LOOP,
        "SetRates(checkpoint.header.train_state());",
        "SetRates(train_state_);",
    ),
    "a step commits before its sum is whole": (
        ALL_REDUCE,
        "status_ = group_.CheckIntact();",
        "if (group_.dissolved()) break;",
    ),
    "the order of a sum follows the executors": (
        ALL_REDUCE,
        "ChooseOrder(segments, placement.replicas)",
        "ChooseOrder(segments, placement.executors)",
    ),
    "partial sums are told apart by their sender alone": (
        ALL_REDUCE,
        "task.replicas.begin == frame.header.subtree",
        "true",
    ),
    "a frame of the next collective is taken": (ALL_REDUCE, "peers_[peer].due > 0 &&", ""),
    "a chunk goes on before its link has room": (
        ALL_REDUCE,
        "chunk == nullptr || !Send(*chunk)",
        "chunk == nullptr || (Send(*chunk), false)",
    ),
    "a ring's fold starts at an executor's first replica": (
        SCHEDULE,
        "first = chunk % placement.replicas",
        "first = placement.Hosted(chunk % placement.executors).begin",
    ),
    "the total stays in a scratch slot": (SCHEDULE, "operand.slot < sum.slot", "false"),
    "a broadcast returns to those who have it": (SCHEDULE, "!has_source(child.ranks)", "true"),
    "merged rows are sent as they were before": (
        "executor/collective/row_sum.cc",
        "packed_[left.begin] = false;",
        "",
    ),
    "unequal groups swap as if they were equal": (
        "executor/collective/topology.cc",
        "i * ours.size() / theirs.size() == place",
        "i == place",
    ),
}


def compile_command(build, folder):
    """That of the one file as which the folder's library is compiled."""
    entries = json.loads((build / "compile_commands.json").read_text())
    (entry,) = (entry for entry in entries if f"/podring_{folder.name}.dir/" in entry["file"])
    words = shlex.split(entry["command"])
    return words[: words.index("-o")], Path(entry["file"])


@pytest.mark.long
@pytest.mark.parametrize("bug", BUGS)
def test_the_simulation_catches(bug, bin_dir, pytestconfig, tmp_path):
    build = bin_dir.parent
    name, sound, faulty = BUGS[bug]
    source = pytestconfig.rootpath / name
    assert source.read_text().count(sound) == 1
    mutant = tmp_path / source.name
    mutant.write_text(source.read_text().replace(sound, faulty))
    command, unity = compile_command(build, source.parent)
    (tmp_path / "all.cc").write_text(re.sub(rf'"\S*/{name}"', f'"{mutant}"', unity.read_text()))
    subprocess.run([*command, "-O0", "-w", "-c", "all.cc"], cwd=tmp_path, check=True)

    # The object comes before the library, and so takes its place.
    query = ["ninja", "-C", build, "-t", "commands", "-s", "bin/simulation_test"]
    link = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    link = link.replace("-o bin/simulation_test", f"{tmp_path}/all.o -o {tmp_path}/simulation")
    subprocess.run(
        re.sub(r"-Wl,--dependency-file=\S+", "", link), shell=True, cwd=build, check=True
    )

    result = subprocess.run(
        ["timeout", "120", tmp_path / "simulation", "--gtest_fail_fast"],
        env=os.environ | {"PODRING_SIMULATION_SEEDS": "0-9999"},
        capture_output=True,
        text=True,
    )
    assert "[ RUN      ]" in result.stdout
    assert result.returncode not in (0, 124)
    print(f"\n{bug}:", *re.findall(r"SEEDS=\d+", result.stdout)[:1] or [result.returncode])
