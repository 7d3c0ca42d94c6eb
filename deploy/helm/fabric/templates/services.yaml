{{- range $name, $service := include "fabric.services" . | fromYaml }}
{{- $part := list $ $name }}
{{- $provider := dig "cloud" "provider" "simulated" $.Values.config }}
{{- $callsKubernetes := or (has $name (list "executor" "preflight")) (and (eq $name "provisioner") (ne $provider "simulated")) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fabric.metadata" $part | nindent 2 }}
  annotations: {{ toJson $service.serviceAccountAnnotations }}
automountServiceAccountToken: {{ $callsKubernetes }}
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $service.replicas }}
  # The new pod has read the whole log before an old one stops.
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {{- include "fabric.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fabric.selector" $part | nindent 8 }}
      {{- $annotations := deepCopy $service.podAnnotations }}
      {{- if eq $name "gateway" }}{{ $_ := set $annotations "fabric.dev/config" (include "fabric.config" $ | sha256sum) }}{{ end }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: {{ include "fabric.name" $part }}
      # Kubernetes would add variables such as FABRIC_NATS_PORT, named after the release's Services.
      enableServiceLinks: false
      priorityClassName: {{ quote $service.priorityClassName }}
      nodeSelector: {{ toJson $service.nodeSelector }}
      tolerations: {{ toJson $service.tolerations }}
      affinity: {{- include "fabric.spread" $part | nindent 8 }}
      securityContext: {{- include "fabric.podSecurity" . | nindent 8 }}
      containers:
        - name: {{ $name }}
          image: {{ quote $service.image }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [fabric-{{ $name }}]
          env:
            {{- range $key, $value := mergeOverwrite (include "fabric.settings" (list $ $name $service) | fromYaml) $service.env }}
            - {name: {{ quote $key }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          {{- with $.Values.store.secret }}
          envFrom: [{secretRef: {name: {{ . }}}}]
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8471}
            {{- if eq $name "gateway" }}
            - {name: api, containerPort: 8470}
            {{- end }}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          {{- if eq $name "gateway" }}
          # The API opens once the log is read, and then stays open to explain an outage.
          readinessProbe: {tcpSocket: {port: api}, periodSeconds: 5}
          {{- else }}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 5}
          {{- end }}
          resources: {{ toJson $service.resources }}
          securityContext: {{- include "fabric.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /etc/fabric, readOnly: true}
            - {name: state, mountPath: /var/lib/fabric}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: files
          projected:
            sources: {{- include "fabric.files" $part | nindent 14 }}
        - {name: tmp, emptyDir: {}}
        - name: state
          {{- if $service.stateClaim }}
          persistentVolumeClaim: {claimName: {{ $service.stateClaim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: {{ $service.maxUnavailable }}
  selector:
    matchLabels: {{- include "fabric.selector" $part | nindent 6 }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "fabric.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- with $.Values.networkPolicy.metrics }}
    - {ports: [{port: metrics}], from: {{ toJson . }}}
    {{- end }}
    {{- if and (eq $name "gateway") $.Values.networkPolicy.api }}
    - {ports: [{port: api}], from: {{ toJson $.Values.networkPolicy.api }}}
    {{- end }}
{{- end }}
{{- end }}
