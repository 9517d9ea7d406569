apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Database, plural: databases, singular: database}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        url: "https://127.0.0.1:0/start-shardctl-webhook"
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Team
      type: string
      jsonPath: ".metadata.labels.team"
    - name: Shard
      type: string
      jsonPath: ".status.shard"
    - name: Ready
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
    - name: Reason
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [storageClass]
            properties:
              storageClass:
                type: string
                description: "Where the data is kept."
              replicas:
                type: integer
                description: "How many servers."
                minimum: 1
                default: 1
          status:
            type: object
            properties:
              shard:
                type: string
                default: ""
              compactedAt:
                type: string
                format: date-time
                pattern: "^([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$"
                minItems: 1
                maxItems: 0
                nullable: true
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string, maxLength: 316}
                    status:
                      type: string
                      enum: ['True', 'False', Unknown]
                    reason: {type: string, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
  - name: v1alpha1
    served: true
    storage: false
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Team
      type: string
      jsonPath: ".metadata.labels.team"
    - name: Shard
      type: string
      jsonPath: ".status.shard"
    - name: Ready
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
    - name: Reason
      type: string
      jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
    - name: Age
      type: date
      jsonPath: ".metadata.creationTimestamp"
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [disk]
            properties:
              disk: {type: string}
          status:
            type: object
            properties:
              shard:
                type: string
                default: ""
              compactedAt:
                type: string
                format: date-time
                pattern: "^([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$"
                minItems: 1
                maxItems: 0
                nullable: true
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string, maxLength: 316}
                    status:
                      type: string
                      enum: ['True', 'False', Unknown]
                    reason: {type: string, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
