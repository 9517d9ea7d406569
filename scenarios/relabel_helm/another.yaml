- group: relabel.shardctl.io
  version: v1
  kind: Server
  chart: nginx
  selector:
    matchLabels:
      foo: another
