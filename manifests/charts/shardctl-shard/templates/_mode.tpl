{{/*
What a release is for. Each template gives "true" or nothing, and takes the root context.
After `helm upgrade --reuse-values` from an older chart, the values `gateway` and `webhook` may be missing.
*/}}

{{- define "shardctl.isGateway" -}}
{{ if ((.Values.gateway).image).repository }}true{{ end }}
{{- end }}

{{/* The release runs `shardctl webhook`, for an operator that is built on shardctl. */}}
{{- define "shardctl.runsWebhookCommand" -}}
{{ if (.Values.webhook).enabled }}true{{ end }}
{{- end }}

{{/* The release serves only webhooks, with or without a gateway. It sees the whole cluster, so it ignores the values under `shard`. */}}
{{- define "shardctl.isWebhook" -}}
{{ if or (include "shardctl.runsWebhookCommand" .) (.Values.gateway).webhookOnly }}true{{ end }}
{{- end }}

{{/* The release is a Job that reports what its shard would write. */}}
{{- define "shardctl.isDryRun" -}}
{{ if (.Values.gateway).dryRun }}true{{ end }}
{{- end }}

{{/* Only a release that serves a shard has a Shard, Leases and a fence, and needs the platform chart. */}}
{{- define "shardctl.servesShard" -}}
{{ if not (or (include "shardctl.isWebhook" .) (include "shardctl.isDryRun" .)) }}true{{ end }}
{{- end }}
