{{/* Holds workloads until Fabric admits them. The API server does it alone, so there is no webhook to be down. */}}

{{/* Rules for resources by API group: (list groups more) */}}
{{- define "fabric.rulesFor" }}
{{- $rules := list }}
{{- range $group, $resources := first . }}
{{- $rules = append $rules (merge (dict "apiGroups" (list $group) "resources" $resources) (last $)) }}
{{- end }}
{{- toJson $rules }}
{{- end }}

{{/* A policy that keeps some labels or annotations of a template as its owner's are: (list group resources template field test) */}}
{{- define "fabric.handingDown" }}
{{- $template := printf "object.spec.%s" (index . 2) }}{{ $path := printf "/spec/%s/metadata" (index . 2) }}
{{- $field := index . 3 }}
{{- $keys := printf "%%s.metadata.?%s.orValue({}).filter(key, %s)" $field (index . 4) }}
{{- $now := printf $keys "object" }}
{{- $before := printf "(oldObject == null ? [] : %s)" (printf $keys "oldObject") }}
"on": {{ dict (first .) (index . 1) | toJson }}
updates: true
if: {{ printf "size(%s) + size(%s) > 0" $now $before | toJson }}
do: >-
  (!has({{ $template }}.metadata) ? [JSONPatch{op: 'add', path: '{{ $path }}', value: {'{{ $field }}': {}}}]
  : !has({{ $template }}.metadata.{{ $field }}) ? [JSONPatch{op: 'add', path: '{{ $path }}/{{ $field }}', value: {}}] : [])
  + {{ $now }}.map(key, JSONPatch{op: 'add', path: '{{ $path }}/{{ $field }}/' + jsonpatch.escapeKey(key), value: object.metadata.{{ $field }}[key]})
  + {{ $before }}.filter(key, !(key in {{ $now }}) && {{ $template }}.?metadata.?{{ $field }}[?key].hasValue())
  .map(key, JSONPatch{op: 'remove', path: '{{ $path }}/{{ $field }}/' + jsonpatch.escapeKey(key)})
{{- end }}

{{- $config := .Values.config }}
{{- $namespaces := list }}{{ $managed := list }}
{{- range $team := $config.teams | default (dict "default" dict) | keys | sortAlpha }}
{{- $pattern := dig "kubernetes" "namespaces" $team (dig "kubernetes" "namespace" "fabric-{team}" $config) $config }}
{{- $namespace := replace "{team}" (replace "_" "-" $team) $pattern }}
{{- $adopt := dig "kubernetes" "teams" $team "adopt" (dig "kubernetes" "adopt" "none" $config) $config | lower }}
{{- if ne $adopt "none" }}{{ $namespaces = append $namespaces $namespace | uniq }}{{ end }}
{{- if eq $adopt "all" }}{{ $managed = append $managed $namespace | uniq }}{{ end }}
{{- end }}
{{- if has .Release.Namespace $managed }}
{{- fail (printf "`adopt: all` would hold Fabric's own pods in %s: give the team another namespace" .Release.Namespace) }}
{{- end }}

{{- if and $namespaces (include "fabric.services" . | fromYaml).executor }}
{{- $account := include "fabric.name" (list . "executor") }}
{{- $kinds := .Files.Get "files/workload-kinds.yaml" | fromYaml }}
{{- range $namespace := prepend $namespaces "" }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "") }}
{{- $verbs := ternary (list "list" "watch") (list "patch") (eq $namespace "") }}
{{- $metadata := dict "name" (printf "%s:%s:workloads" $.Release.Namespace $account) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ include "fabric.rulesFor" (list (merge dict $kinds.suspend $kinds.runPolicy $kinds.gate) (dict "verbs" $verbs)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}

{{- $api := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $api = . }}{{ end }}
{{- end }}
{{- if and $managed (not $api) }}
{{- fail "`adopt: all` needs MutatingAdmissionPolicy, which this cluster does not serve: enable it, or use `adopt: labelled`" }}
{{- end }}

{{- if $api }}
{{- $labelled := "object.metadata.?labels[?'fabric.dev/team'].hasValue()" }}
{{- $ours := printf "(%s || request.namespace in %s)" $labelled (toJson $managed) }}
{{- $owned := "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in %s)" }}
{{- $whole := printf "%s && !%s && !has(object.spec.clusterSelector)" $ours (printf $owned "['JobSet', 'RayJob', 'MPIJob', 'TrainJob']") }}
{{- $gate := `!has(%[1]s.schedulingGates) ? [JSONPatch{op: 'add', path: '%[2]s/schedulingGates', value: [{'name': 'fabric.dev/admission'}]}] : %[1]s.schedulingGates.exists(gate, gate.name == 'fabric.dev/admission') ? [] : [JSONPatch{op: 'add', path: '%[2]s/schedulingGates/-', value: {'name': 'fabric.dev/admission'}}]` }}
{{- $policies := dict
  "suspend" (dict "on" $kinds.suspend "if" $whole
    "do" "[JSONPatch{op: 'add', path: '/spec/suspend', value: true}]")
  "run-policy" (dict "on" $kinds.runPolicy "if" $ours
    "do" "has(object.spec.runPolicy) ? [JSONPatch{op: 'add', path: '/spec/runPolicy/suspend', value: true}] : [JSONPatch{op: 'add', path: '/spec/runPolicy', value: {'suspend': true}}]")
  "pods" (dict "on" (dict "" (list "pods"))
    "if" (printf "%s && !object.metadata.?labels[?'fabric.dev/installation'].hasValue() && !%s" $ours (printf $owned "['DaemonSet', 'Node']"))
    "do" (printf $gate "object.spec" "/spec"))
}}
{{- $team := "key == 'fabric.dev/team'" }}{{ $option := "key.startsWith('fabric.dev/')" }}
{{- /* The executor sees only the pods of a Deployment and the Jobs of a CronJob, so their marks are handed down. */}}
{{- range $name, $of := dict
  "pod-labels" (list "apps" (list "deployments" "statefulsets") "template" "labels" $team)
  "pod-options" (list "apps" (list "deployments") "template" "annotations" $option)
  "job-labels" (list "batch" (list "cronjobs") "jobTemplate" "labels" $team)
  "job-options" (list "batch" (list "cronjobs") "jobTemplate" "annotations" $option)
}}
{{- $_ := set $policies $name (include "fabric.handingDown" $of | fromYaml) }}
{{- end }}
{{- range $name, $policy := $policies }}
{{- $name = printf "%s-%s-%s" $.Release.Namespace $account $name }}
{{- $operations := ternary (list "CREATE" "UPDATE") (list "CREATE") (hasKey $policy "updates") }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata: {name: {{ $name }}}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]
    resourceRules: {{ include "fabric.rulesFor" (list $policy.on (dict "apiVersions" (list "*") "operations" $operations)) }}
  matchConditions: [{name: is-for-fabric, expression: {{ toJson (get $policy "if") }}}]
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: {{ toJson $policy.do }}}}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: {{ $name }}}
spec: {policyName: {{ $name }}}
{{- end }}

{{- $name := printf "%s-%s-kinds" .Release.Namespace $account }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $name }}}
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]
    resourceRules: {{ include "fabric.rulesFor" (list (dict "ray.io" (list "rayclusters" "rayjobs" "rayservices") "sparkoperator.k8s.io" (list "sparkapplications") "trainer.kubeflow.org" (list "trainjobs")) (dict "apiVersions" (list "*") "operations" (list "CREATE"))) }}
  validations:
    {{- /* KubeRay would fail it for good, over a `suspend` that its owner did not write. */}}
    - expression: {{ printf "request.kind.kind != 'RayJob' || !(%s) || object.spec.?shutdownAfterJobFinishes.orValue(false)" $whole | toJson }}
      message: "Fabric can queue only a RayJob that removes its cluster: set spec.shutdownAfterJobFinishes"
    - expression: {{ printf "request.kind.kind == 'RayJob' || !%s || has(object.metadata.ownerReferences)" $labelled | toJson }}
      messageExpression: >-
        'Fabric cannot queue a ' + request.kind.kind + ' as a whole: move the label fabric.dev/team to its pods, and each is queued by itself'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $name }}}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
{{- end }}
{{- end }}
