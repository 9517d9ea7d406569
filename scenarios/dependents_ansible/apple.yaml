- group: dependents.shardctl.io
  version: v1
  kind: Fruit
  playbook: playbook.yml
  selector:
    matchExpressions:
      - {key: fruit, operator: In, values: [apple]}
