# Trains on Fashion-MNIST from an NFS claim. Set the image here and the export in storage.yaml, then:
#
#   kubectl apply -k k8s/manifests
#   kubectl logs --namespace podring --follow job/podring-train
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: podring
resources:
  - namespace.yaml
  - rbac.yaml
  - network-policy.yaml
  - disruption-budget.yaml
  - storage.yaml
  - dataset.yaml
  - train.yaml
images:
  - name: podring
    newName: podring
    newTag: latest
