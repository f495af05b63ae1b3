#!/usr/bin/env bash
# Prints the folder that holds Fashion-MNIST, after getting the dataset if this machine lacks it.
set -euo pipefail
cd "$(dirname "$0")/.."

installed=/usr/share/datasets/fashion-mnist
downloaded=datasets/fashion-mnist

is_complete() {
  local name
  for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte; do
    [[ -f $1/$name || -f $1/$name.gz ]] || return 1
  done
}

# Needs no root. The folder appears by a rename, so it is whole or absent.
unpack_debian_package() (
  command -v apt-get dpkg-deb >/dev/null || exit 1
  mkdir -p datasets
  scratch=$(mktemp -d "$PWD/datasets/unpacking.XXXXXX") || exit 1
  trap 'rm -rf "$scratch"' EXIT
  (cd "$scratch" && apt-get download dataset-fashion-mnist && dpkg-deb -x ./*.deb .) &&
    rm -rf "$downloaded" && mv "$scratch$installed" "$downloaded"
)

if [[ -n ${PODRING_FASHION_MNIST:-} ]]; then
  echo "$PODRING_FASHION_MNIST"
elif is_complete "$installed"; then
  echo "$installed"
else
  if ! is_complete "$downloaded"; then
    unpack_debian_package >&2 || build/bin/podring data fetch fashion-mnist --output "$downloaded" >&2
  fi
  echo "$downloaded"
fi
