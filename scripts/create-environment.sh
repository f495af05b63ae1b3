#!/usr/bin/env bash
# Creates .env from environment.yml, unless it was already created from the same file.
set -euo pipefail
cd "$(dirname "$0")/.."

# Written last, so an interrupted creation is not taken for a finished one.
stamp=.env/created-from.yml
cmp -s environment.yml "$stamp" && exit 0

# An initialized shell hides these tools behind functions, and names the programs in variables.
tool=$(type -P micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}" | head -n 1) || true
if [[ -z $tool ]]; then
  echo "podring needs micromamba, mamba or conda; get one from https://github.com/conda-forge/miniforge" >&2
  exit 1
fi

echo "Creating .env with $tool" >&2
# The builds go too: packages keep their old timestamps, so Ninja would not see that they changed.
rm -rf .env build build-sanitize
# Strict priority keeps channels from the user's own settings from supplying any package.
export {CONDA,MAMBA}_CHANNEL_PRIORITY=strict {CONDA,MAMBA}_ALWAYS_YES=true
"$tool" env create --prefix "$PWD/.env" --file environment.yml
cp environment.yml "$stamp"
