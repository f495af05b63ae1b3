# What the test cluster and the image need beyond ../../environment.yml. It is apart so that
# building and running podring does not wait for a Kubernetes control plane to download.
name: podring-cluster
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The cluster
  - etcd=3.4.16
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - bubblewrap=0.11.1
  - minio-server=2025.01.20.14.49.07
  # To read what podring writes for it
  - tensorboard=2.20.0
  - python=3.11
  - setuptools=80.9.0  # TensorBoard needs its pkg_resources.
  # The image
  - patchelf=0.19.2
  - skopeo=1.22.0
  - crane=0.21.6  # A registry on loopback, to test pushing.
