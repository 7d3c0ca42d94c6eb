{{- $services := include "fabric.services" . | fromYaml }}
{{- $config := .Values.config }}

{{- if $services.executor }}
{{- $rules := .Files.Get "files/executor-rbac.yaml" | fromYaml }}
{{- include "fabric.grant" (list . "executor" "" $rules.cluster) }}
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
