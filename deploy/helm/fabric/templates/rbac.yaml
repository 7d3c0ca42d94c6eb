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

{{- $services := include "fabric.services" . | fromYaml }}
{{- $config := .Values.config }}

{{- if $services.executor }}
{{- $rules := .Files.Get "files/executor-rbac.yaml" | fromYaml }}
{{- include "fabric.grant" (list . "executor" "" $rules.cluster) }}
{{- $namespaces := list }}
{{- range $team := $config.teams | default (dict "default" dict) | keys | sortAlpha }}
{{- $pattern := dig "kubernetes" "namespaces" $team (dig "kubernetes" "namespace" "fabric-{team}" $config) $config }}
{{- $namespaces = append $namespaces (replace "{team}" (replace "_" "-" $team) $pattern) }}
{{- end }}
{{- range uniq $namespaces }}
{{- if and $.Values.teamNamespaces.create (ne . $.Release.Namespace) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  # A team's volumes and secrets outlive the release.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- include "fabric.grant" (list $ "executor" . $rules.namespace) }}
{{- end }}
{{- end }}

{{- $provider := dig "cloud" "provider" "simulated" $config }}
{{- if and $services.provisioner (ne $provider "simulated") }}
{{- $rules := index (.Files.Get "files/provisioner-rbac.yaml" | fromYaml) (replace "-" "_" $provider | lower) }}
{{- $cluster := $rules.cluster }}
{{- range dig "cloud" "karpenter" "node_classes" dict $config | values | concat (list (dig "cloud" "karpenter" "node_class" dict $config)) }}
{{- if and .group .kind }}
{{- $cluster = append $cluster (dict "apiGroups" (list .group) "resources" (list (printf "%ses" (lower .kind))) "verbs" (list "get")) }}
{{- end }}
{{- end }}
{{- include "fabric.grant" (list . "provisioner" "" (uniq $cluster)) }}
{{- include "fabric.grant" (list . "provisioner" (dig "cloud" "provisioning_request" "namespace" "fabric" $config) $rules.namespace) }}
{{- end }}
