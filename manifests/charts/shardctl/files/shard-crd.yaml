apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shards.shardctl.io
spec:
  group: shardctl.io
  scope: Cluster
  names: {kind: Shard, listKind: ShardList, plural: shards, singular: shard}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Operator, type: string, jsonPath: .spec.operator}
        - {name: Scope, type: string, jsonPath: .status.scope}
        - {name: Instances, type: integer, jsonPath: .status.instances}
        - {name: Objects, type: integer, jsonPath: .status.objects}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Problems, type: string, jsonPath: '.status.conditions[?(@.type=="Problems")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A subset of an operator's objects. An object must match every selector that the spec sets.
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.startsWith(self.spec.operator + '.')
              message: a Shard is named <operator>.<shard>
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 123
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?\.[a-z0-9]([-a-z0-9]{0,57}[a-z0-9])?$'
            spec:
              type: object
              required: [operator, kinds]
              x-kubernetes-validations:
                - rule: "!(has(self.namespaces) && has(self.namespaceSelector))"
                  message: give namespaces or namespaceSelector, not both
                - rule: "!(has(self.external) && has(self.unmanaged) && self.unmanaged)"
                  message: give unmanaged or external, not both
              properties:
                operator:
                  type: string
                  description: The operator whose objects this shard takes.
                  maxLength: 63
                  pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                selector: &selector
                  type: object
                  description: A label selector. spec.selector selects objects of every kind, spec.kinds[].selector selects objects of one kind, and spec.namespaceSelector selects namespaces.
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 64
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                      x-kubernetes-validations:
                        - rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: every key must be a valid label key
                    matchExpressions:
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            type: string
                            maxLength: 317
                            pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            items:
                              type: string
                              maxLength: 63
                              pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                  x-kubernetes-validations:
                    - rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                      message: the selector is empty. Fill it in, or leave it out if you mean to match everything
                kinds:
                  type: array
                  description: The kinds that the operator reconciles.
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [group, kind]
                  items:
                    type: object
                    required: [kind]
                    properties:
                      group: {type: string, default: "", maxLength: 253, pattern: '^[-a-z0-9.]*$'}
                      kind: {type: string, maxLength: 63, pattern: '^[A-Za-z][-A-Za-z0-9]*$'}
                      selector: *selector
                fieldSelector:
                  type: string
                  description: A selector on metadata.name, metadata.namespace or the kinds' selectableFields.
                  maxLength: 1024
                  pattern: '^\s*[\w.-]+\s*(=|==|!=)([^\\,=]|\\[\\,=])*(,\s*[\w.-]+\s*(=|==|!=)([^\\,=]|\\[\\,=])*)*$'
                namespaces:
                  type: array
                  description: The namespaces in scope. If neither this nor namespaceSelector is set, every namespace is in scope.
                  minItems: 1
                  items:
                    type: string
                    maxLength: 63
                    pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                namespaceSelector: *selector
                percent:
                  type: integer
                  description: The percentage of matching objects to take. Raising it adds objects and removes none.
                  default: 100
                  minimum: 0
                  maximum: 100
                priority:
                  type: integer
                  format: int32
                  description: If several shards match an object, the one with the highest priority wins, then the oldest, then the first by name.
                  default: 0
                  minimum: -2147483648
                  maximum: 2147483647
                partitions:
                  type: integer
                  description: The number of hash buckets that the shard's objects are divided into. Each has a Lease, and the replicas share them out.
                  default: 1
                  minimum: 1
                  maximum: 256
                hashBy:
                  type: string
                  description: The key that is hashed for partitions and percent. Name, the default, places each object separately. Namespace keeps a namespace's objects together.
                  enum: [Name, Namespace]
                unmanaged:
                  type: boolean
                  description: If true, the objects that this shard wins are not claimed and not reported as unowned. The shard has no instance and no Lease.
                external:
                  type: object
                  description: Set for an operator that is not built on shardctl. The coordinator claims objects on its behalf.
                  properties:
                    drainSeconds:
                      type: integer
                      description: How long an object that leaves the shard waits for the operator to stop work on it.
                      default: 30
                      minimum: 0
                      maximum: 86400
            status:
              type: object
              description: Written by the coordinator.
              properties:
                observedGeneration: {type: integer, format: int64}
                scope: {type: string, description: The scope in a few words.}
                instances: {type: integer, description: Live instances that hold a partition.}
                objects: {type: integer, description: Objects that carry one of this shard's claims.}
                namespaces:
                  type: array
                  description: The namespaces in scope, with namespaceSelector resolved.
                  items: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
