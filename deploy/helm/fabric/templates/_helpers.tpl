{{/* The name of one part: (list $ "gateway") */}}
{{- define "fabric.name" -}}
{{- printf "%s-%s" ((first .).Release.Name | trunc 36 | trimSuffix "-") (last .) -}}
{{- end -}}

{{- define "fabric.selector" -}}
app.kubernetes.io/name: fabric
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "fabric.metadata" -}}
name: {{ include "fabric.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "fabric.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* The enabled services by name, each with the defaults under its own values and its image worked out. */}}
{{- define "fabric.services" -}}
{{- $services := dict -}}
{{- range $name, $own := .Values.services -}}
  {{- $service := mergeOverwrite (deepCopy $.Values.defaults) ($own | default dict) -}}
  {{- $tag := $service.tag | default $.Values.image.tag | default $.Chart.AppVersion | toString -}}
  {{- $_ := set $service "image" (printf "%s/%s:%s" $.Values.image.repository $name $tag) -}}
  {{- $_ := set $service "helperImage" (printf "%s/%s:%s" $.Values.image.repository (ternary "helper" $name $.Values.image.helper) $tag) -}}
  {{- if $service.enabled }}{{ $_ := set $services $name $service }}{{ end -}}
{{- end -}}
{{- toYaml $services -}}
{{- end -}}

{{- define "fabric.podSecurity" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
fsGroup: 10001
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "fabric.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{- define "fabric.spread" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "fabric.selector" . | nindent 12 }}
{{- end -}}

{{/* The Secret that holds Redis's password. It is empty for an existing server that has none. */}}
{{- define "fabric.redisSecret" -}}
{{- .Values.redis.passwordSecret | default (ternary "" (include "fabric.name" (list . "redis")) (ne .Values.redis.url "")) -}}
{{- end -}}

{{/* A random Secret that keeps its value through upgrades: (list $ "redis" "password") */}}
{{- define "fabric.randomSecret" -}}
{{- $part := initial . -}}
{{- $kept := lookup "v1" "Secret" (first .).Release.Namespace (include "fabric.name" $part) -}}
apiVersion: v1
kind: Secret
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
data:
  {{ last . }}: {{ dig "data" (last .) (randAlphaNum 48 | b64enc) ($kept | default dict) }}
{{- end -}}

{{/* A role and its binding: (list $ service namespace rules). With no namespace it holds everywhere. */}}
{{- define "fabric.grant" }}
{{- $ := first . }}{{ $account := include "fabric.name" (list $ (index . 1)) }}{{ $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "") }}
{{- $metadata := dict "name" (printf "%s:%s" $.Release.Namespace $account) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
{{- if last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{- toYaml (last .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
{{- end }}

{{/* The operator's file, with what the chart's own values say of it. */}}
{{- define "fabric.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- with .Values.teamNamespaces.serviceAccount -}}
  {{- $config = merge $config (dict "kubernetes" (dict "service_account" .)) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}
