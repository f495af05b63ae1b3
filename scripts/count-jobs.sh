#!/usr/bin/env bash
# Prints how many compilers may run at once: one for each core, as far as memory allows.
set -euo pipefail

# A file that includes LibTorch's headers takes about this much to compile.
bytes_per_job=$((2 * 1024 ** 3))

# nproc obeys OpenMP's settings, which are not about compilers.
cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
memory=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))

# In a container, both of those describe the host.
cgroup=/sys/fs/cgroup
if [[ -r $cgroup/cpu.max ]] && read -r quota period <"$cgroup/cpu.max" && [[ $quota != max ]]; then
  allowed=$(((quota + period - 1) / period))
  cores=$((allowed < cores ? allowed : cores))
fi
for file in "$cgroup/memory.max" "$cgroup/memory/memory.limit_in_bytes"; do
  if [[ -r $file ]] && read -r limit <"$file" && [[ $limit != max ]]; then
    memory=$((limit < memory ? limit : memory))
  fi
done

jobs=$((memory / bytes_per_job))
jobs=$((cores < jobs ? cores : jobs))
echo $((jobs > 1 ? jobs : 1))
