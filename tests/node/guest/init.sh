#!/bin/sh
# The guest's first process. The kernel's command line gives it ADDRESS and PORT.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/opt/podring/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /mnt
mount -t devpts pts /dev/pts
for folder in /dev/shm /run; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /

modprobe -a virtio_net overlay br_netfilter
busybox hostname guest
ip link set lo up
ip address add "$ADDRESS" dev eth0
ip link set eth0 up

# A shell for each connection from the tests. This one stays, and reaps orphans.
busybox nc -ll -p "$PORT" -e /bin/sh &
wait
