apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: example.com/disk
---
apiVersion: example.com/v1
kind: Database
metadata:
  name: orders
  labels: {team: a}
spec: {storageClass: fast}
