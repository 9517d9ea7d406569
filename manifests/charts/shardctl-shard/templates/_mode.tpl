{{/*
What a release is for. Each template gives "true" or nothing, and takes the root context.
After `helm upgrade --reuse-values` from an older chart, the value `gateway` may be missing.
*/}}

{{- define "shardctl.isGateway" -}}
{{ if ((.Values.gateway).image).repository }}true{{ end }}
{{- end }}

{{/* The release serves only webhooks. It sees the whole cluster, so it ignores the values under `shard`. */}}
{{- define "shardctl.isWebhook" -}}
{{ if (.Values.gateway).webhookOnly }}true{{ end }}
{{- end }}

{{/* The release is a Job that reports what its shard would write. */}}
{{- define "shardctl.isDryRun" -}}
{{ if (.Values.gateway).dryRun }}true{{ end }}
{{- end }}

{{/* Only a release that serves a shard has a Shard, Leases and a fence, and needs the platform chart. */}}
{{- define "shardctl.servesShard" -}}
{{ if not (or (include "shardctl.isWebhook" .) (include "shardctl.isDryRun" .)) }}true{{ end }}
{{- end }}
