apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.demo.shardctl.io
spec:
  group: demo.shardctl.io
  scope: Namespaced
  names: {kind: Site, plural: sites, singular: site, shortNames: [st]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      selectableFields:
        - jsonPath: .spec.region
      additionalPrinterColumns:
        - {name: Team, type: string, jsonPath: .metadata.labels.team}
        - {name: Served by, type: string, jsonPath: .status.servedBy}
        - {name: Phase, type: string, jsonPath: .status.phase}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                title: {type: string}
                region: {type: string}
                buildSeconds: {type: number}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
