# User 65532 must be able to write to the export: fsGroup does not change owners on NFS.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: podring-data
spec:
  nfs:
    server: nfs.example
    path: /exports/podring
  capacity:
    storage: 10Gi
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ""
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: podring-data
  namespace: podring
spec:
  volumeName: podring-data
  storageClassName: ""
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
