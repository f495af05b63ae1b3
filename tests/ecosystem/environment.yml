# The real libraries that podring's Python package works beside. It is apart because TensorFlow and
# MLflow need older versions of Protobuf and PyTorch than ../../environment.yml has.
name: podring-ecosystem
channels:
  - conda-forge
  - nodefaults
dependencies:
  # What the package needs
  - python=3.11
  - pytorch=2.10.0=cpu_mkl*
  - numpy=2.4.6
  - protobuf=6.31.1
  - safetensors=0.8.0
  - tqdm=4.70.1
  - pyarrow=23.0.0
  # What it works beside
  - tensorflow-cpu=2.19.1
  - tensorboard=2.19.0
  - keras=3.15.1
  - mlflow=3.10.1
  - optuna=4.8.0
  - pyspark=4.1.2
  - openjdk=21.0.10
  - pandas=2.3.3
  # Tests
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - psutil=7.2.2
  - pyyaml=6.0.3
