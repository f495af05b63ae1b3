# The oldest PyTorch that podring traces with, and what the tests that run on it need.
name: podring-oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch=2.6.0=cpu_mkl*
  - torchvision=0.21.0
  - numpy=2.4.6
  - safetensors=0.8.0
  - protobuf
  - tqdm=4.70.1
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - psutil=7.2.2
  - pyyaml=6.0.3
  - keras=3.15.1
  - optuna=4.8.0
  - pandas=3.0.6
  - pyarrow
