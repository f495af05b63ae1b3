# The image's configuration. `make image` reads it from here and needs no Docker. To use Docker
# all the same, give it the root that `make image` stages:
#
#   docker build --file k8s/image/Dockerfile --tag registry.example/podring:1 build/image/root
#
# The image with Python has build/image/python over the same root:
#
#   cp --archive build/image/root/. build/image/python
#   docker build --file k8s/image/Dockerfile --tag registry.example/podring:1-python \
#       build/image/python
FROM scratch
COPY . /
ENV PATH=/opt/podring/bin:/bin
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# The image has no other. MKL would look for Intel's if NumPy is imported before PyTorch.
ENV MKL_THREADING_LAYER=GNU
# By number, because a kubelet cannot tell from a name that the user is not root.
USER 65532:65532
WORKDIR /work
ENTRYPOINT ["podring"]
