#!/bin/sh
# Makes the guest a node. It must run nowhere else.
set -e
[ "$(cat /proc/sys/kernel/hostname)" = guest ]
cd /etc/guest
echo 1 >/proc/sys/net/ipv4/ip_forward

serve() { setsid "$@" </dev/null >"/var/log/$1.log" 2>&1 & }

serve containerd --config containerd.toml
for image in pause podring; do
  ctr --connect-timeout 2m --namespace k8s.io images import \
    --base-name registry.example/$image $image.tar
done
# The guest has no default route, by which a kubelet would find its own address.
serve kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "${ADDRESS%/*}"
serve kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --conntrack-max-per-core 0
