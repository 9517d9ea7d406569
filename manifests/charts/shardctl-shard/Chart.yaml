apiVersion: v2
name: shardctl-shard
description: One shard of an operator, with its Deployment and the least permissions that it needs.
type: application
version: 0.3.0
keywords: [operator, sharding, multi-tenancy]
