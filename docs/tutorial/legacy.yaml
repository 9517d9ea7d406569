apiVersion: example.com/v1alpha1
kind: Database
metadata: {name: legacy}
spec: {disk: fast}
