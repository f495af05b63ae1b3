#!/usr/bin/env bash
# Usage: create-environment.sh FILE FOLDER [BUILD...]
# Creates a conda environment in FOLDER, unless it was already created from the same FILE.
# Each BUILD is a folder made with that environment, and is removed along with the old one.
set -euo pipefail
cd "$(dirname "$0")/.."

file=${1:?name the environment file}
folder=${2:?name the folder to create}
builds=("${@:3}")

# Written last, so an interrupted creation is not taken for a finished one.
stamp=$folder/created-from.yml
cmp -s "$file" "$stamp" && exit 0

# An initialized shell hides these tools behind functions, and names the programs in variables.
tool=$(type -P micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}" | head -n 1) || true
if [[ -z $tool ]]; then
  echo "podring needs micromamba, mamba or conda; get one from https://github.com/conda-forge/miniforge" >&2
  exit 1
fi

echo "Creating $folder with $tool" >&2
# The builds go too: packages keep their old timestamps, so Ninja would not see that they changed.
rm -rf "$folder" "${builds[@]}"
# Strict priority keeps channels from the user's own settings from supplying any package.
export {CONDA,MAMBA}_CHANNEL_PRIORITY=strict {CONDA,MAMBA}_ALWAYS_YES=true
"$tool" env create --prefix "$PWD/$folder" --file "$file"
cp "$file" "$stamp"
