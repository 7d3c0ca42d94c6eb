{{- if not .Values.nats.url }}
{{- $part := list . "nats" }}
{{- $name := include "fabric.name" $part }}
{{- $tls := "tls { cert_file: /etc/nats/tls.crt, key_file: /etc/nats/tls.key, ca_file: /etc/nats/ca.crt }" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
data:
  nats.conf: |
    server_name: $POD_NAME
    port: 4222
    http_port: 8222
    jetstream { store_dir: /data, sync_interval: {{ quote .Values.nats.syncInterval }} }
    include authorization.conf
    {{- if .Values.nats.tlsSecret }}
    {{ $tls }}
    {{- end }}
    {{- if gt (int .Values.nats.replicas) 1 }}
    cluster {
      name: fabric
      port: 6222
      # Clients keep to the Service's name, which is the one in the certificate.
      no_advertise: true
      authorization { user: route, password: $ROUTE_PASSWORD }
      routes: [{{ range until (int .Values.nats.replicas) }}$ROUTE_{{ . }}, {{ end }}]
      {{- if .Values.nats.tlsSecret }}
      {{ $tls }}
      {{- end }}
    }
    {{- end }}
---
{{ include "fabric.randomSecret" (list . "nats-routes" "password") }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "fabric.selector" $part | nindent 4 }}
  ports: [{name: client, port: 4222}]
---
apiVersion: v1
kind: Service
metadata: {{- include "fabric.metadata" (list . "nats-routes") | nindent 2 }}
spec:
  clusterIP: None
  # A server is not ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "fabric.selector" $part | nindent 4 }}
  ports: [{name: route, port: 6222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.nats.replicas }}
  podManagementPolicy: Parallel
  serviceName: {{ $name }}-routes
  selector:
    matchLabels: {{- include "fabric.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fabric.selector" $part | nindent 8 }}
      annotations:
        fabric.dev/config: {{ toJson .Values.nats | sha256sum }}
    spec:
      automountServiceAccountToken: false
      affinity: {{- include "fabric.spread" $part | nindent 8 }}
      securityContext: {{- include "fabric.podSecurity" . | nindent 8 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          # The server parses a variable as it does its file, so each text is quoted.
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: {{ $name }}-routes, key: password}}}
            - {name: POD_NAME, value: '"$(POD)"'}
            - {name: ROUTE_PASSWORD, value: '"$(PASSWORD)"'}
            {{- range until (int .Values.nats.replicas) }}
            - {name: ROUTE_{{ . }}, value: '"nats://route:$(PASSWORD)@{{ $name }}-{{ . }}.{{ $name }}-routes:6222"'}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, failureThreshold: 30}
          # Started only once its copy of the log is current, so that a rollout waits for each server.
          startupProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, failureThreshold: 360}
          # The whole check also fails, for minutes, over a reader that went away while the server was stalled.
          readinessProbe: {httpGet: {path: "/healthz?js-server-only=true", port: monitor}, timeoutSeconds: 5}
          resources: {{ toJson .Values.nats.resources }}
          securityContext: {{- include "fabric.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: files
          projected:
            sources:
              - configMap: {name: {{ $name }}}
              - secret:
                  name: {{ .Values.nats.credentialsSecret }}
                  items: [{key: authorization.conf, path: authorization.conf}]
              {{- with .Values.nats.tlsSecret }}
              - secret: {name: {{ . }}}
              {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.nats.storage }}}}
        {{- with .Values.nats.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "fabric.selector" $part | nindent 6 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "fabric.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: client}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: fabric, app.kubernetes.io/instance: {{ quote .Release.Name }}}
        {{- range .Values.networkPolicy.nats }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{port: route}]
      from:
        - podSelector:
            matchLabels: {{- include "fabric.selector" $part | nindent 14 }}
{{- end }}
{{- end }}
