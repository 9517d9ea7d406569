apiVersion: v2
name: shardctl
description: The Shard CRD and the coordinator. Install it once in a cluster, into shardctl-system.
type: application
version: 0.3.0
appVersion: "0.3.0"
keywords: [operator, sharding, multi-tenancy]
