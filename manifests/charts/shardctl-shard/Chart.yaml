apiVersion: v2
name: shardctl-shard
description: One shard of an operator, with its instances and the least rights that they need.
type: application
version: 0.2.0
keywords: [operator, sharding, multi-tenancy]
