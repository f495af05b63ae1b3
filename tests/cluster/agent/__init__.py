"""Stands in for the kubelet of every node, running pods' real commands under bubblewrap.

It leaves out restarts, init containers, probes, CPU limits, seccomp, Services and their DNS, and
updates to mounted Secrets. NFS is a bind mount, and a memory limit is kept by watching.
"""
