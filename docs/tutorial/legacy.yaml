apiVersion: example.com/v1alpha1
kind: Database
metadata:
  name: legacy
  labels: {team: a}
spec: {disk: fast}
