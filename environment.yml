# Everything podring builds, tests and lints with. Compiled libraries all come
# from this one channel because Abseil, Protobuf and OpenMP must match across them.
name: podring
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - cxx-compiler=2.0.0
  - gxx=15.3.0
  - binutils=2.46.1  # The compiler brings `ar` only under a name that CMake does not look for.
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - nodejs=24  # For npm, which fetches uPlot.
  # Libraries
  - libtorch=2.13.0=cpu_mkl*
  - onednn=3.13.4=omp*
  - libgrpc=1.82.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - spdlog=1.17.0
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - libcurl=8.23.0
  - cpp-httplib=0.43.2
  - prometheus-cpp=1.3.0
  - libnghttp2=1.68.1
  - openssl=3.6.5
  - zlib=1.3.2
  - yaml-cpp=0.8.0
  - libarchive=3.8.7=lgpl*
  - aws-sdk-cpp=1.11.833
  - libnfs=6.0.2
  - libarrow=25.0.0
  - libparquet=25.0.0
  - libpng=1.6.59
  - libjpeg-turbo=3.2.0
  - libwebp-base=1.6.0
  - giflib=6.1.3
  - libtiff=4.7.2
  - zimg=3.0.6
  - libcrc32c=1.1.2
  - fast_float=8.1.0
  # Tests and benchmarks
  - gtest=1.18.0
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0
  - transformers=5.17.0
  - numpy=2.4.6
  - safetensors=0.8.0
  - keras=3.15.1
  - optuna=4.8.0
  - tqdm=4.70.1
  - pip=26.2.1
  - setuptools=81.0.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - psutil=7.2.2
  - pyyaml=6.0.3
  - pyarrow-core=25.0.0
  - pandas=3.0.6
  - scikit-learn=1.9.1
  - scipy=1.17.1
  - pillow=12.3.0
  - protobuf=7.35.1
  - onnx=1.22.0
  - onnxruntime=1.26.0=*cpu
  # Linters
  - clang-tools=22.1.0
  - clang-22=22.1.0  # For the built-in headers that clang-tidy needs.
  - ruff=0.16.9
  - mypy=2.3.0
  - shellcheck=0.11.0
