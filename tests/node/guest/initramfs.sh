#!/bin/busybox sh
# shellcheck shell=dash
# The kernel's first process, which only finds the disk.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done
mount -t ext4 /dev/vda /root
exec switch_root /root /etc/guest/init.sh
