{{/* A copy of one of the release's Secrets, if it has that: (list $ name namespace copy) */}}
{{- define "fabric.copiedSecret" }}
{{- $ := first . }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}{{ $copy := last . }}
{{- if and $name (not (and (eq $namespace $.Release.Namespace) (eq $name $copy))) }}
{{- with lookup "v1" "Secret" $.Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata: {{ dict "name" $copy "namespace" $namespace | toJson }}
type: {{ .type }}
data: {{ toJson .data }}
{{- end }}
{{- end }}
{{- end }}

{{- $services := include "fabric.services" . | fromYaml }}
{{- $config := .Values.config }}
{{- $teams := $config.teams | default (dict "default" dict) | keys | sortAlpha }}
{{- $storageSecret := dig "kubernetes" "storage_secret" "fabric-storage" $config }}
{{- $own := .Values.teamNamespaces.teams | default dict }}
{{- range without (keys $own) "fabric-probes" }}
{{- if not (has . $teams) }}{{ fail (printf "teamNamespaces.teams has %s, which is not in config.teams" .) }}{{ end }}
{{- end }}

{{- range $config.pools }}
{{- if dig "slices" "probe_image" "" . }}{{ $teams = append $teams "fabric-probes" | uniq }}{{ end }}
{{- end }}

{{- $furnished := dict }}
{{- range $team := ternary $teams list (hasKey $services "executor") }}
{{- $pattern := dig "kubernetes" "namespaces" $team (dig "kubernetes" "namespace" "fabric-{team}" $config) $config }}
{{- $namespace := replace "{team}" (replace "_" "-" $team) $pattern }}
{{- $values := omit $.Values.teamNamespaces "teams" }}
{{- range $key, $value := get $own $team | default dict }}{{ $_ := set $values $key $value }}{{ end }}
{{- $values = toJson $values | replace "{team}" (replace "_" "-" $team) | fromJson }}
{{- if hasKey $furnished $namespace }}
{{- if and (ne $team "fabric-probes") (not (deepEqual $values (get $furnished $namespace))) }}
{{- fail (printf "team %s shares the namespace %s, and so its secrets: give it a namespace of its own, or the same teamNamespaces values" $team $namespace) }}
{{- end }}
{{- else }}
{{- $_ := set $furnished $namespace $values }}

{{- $found := lookup "v1" "Namespace" "" $namespace }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if and $values.create (ne $namespace $.Release.Namespace) (or $isOurs (not $found)) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  # A team's volumes and secrets outlive the release.
  annotations: {helm.sh/resource-policy: keep}
  {{- with $values.podSecurity }}
  labels: {pod-security.kubernetes.io/enforce: {{ . }}}
  {{- end }}
{{- end }}

{{- $pullSecrets := $values.pullSecrets | default list | uniq }}
{{- with $values.serviceAccount }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ dict "name" . "namespace" $namespace "annotations" $values.serviceAccountAnnotations | toJson }}
automountServiceAccountToken: false
imagePullSecrets: [{{ range $pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}
{{- include "fabric.copiedSecret" (list $ $values.storageSecret $namespace $storageSecret) }}
{{- include "fabric.copiedSecret" (list $ $values.gitSecret $namespace "fabric-git") }}
{{- range $pullSecrets }}{{ include "fabric.copiedSecret" (list $ . $namespace .) }}{{ end }}

{{- $executor := ($.Files.Get "files/executor-rbac.yaml" | replace "[fabric-storage]" (list $storageSecret | toJson) | fromYaml).namespace }}
{{- include "fabric.grant" (list $ "executor" $namespace $executor) }}
{{- if $services.preflight }}
{{- $preflight := ($.Files.Get "files/preflight-rbac.yaml" | replace "[fabric-git]" (prepend $pullSecrets "fabric-git" | toJson) | fromYaml).namespace }}
{{- include "fabric.grant" (list $ "preflight" $namespace $preflight) }}
{{- end }}
{{- end }}
{{- end }}
