{{/* A service's variables, as a map: (list $ name service) */}}
{{- define "fabric.settings" -}}
{{- $ := first . }}{{ $name := index . 1 }}{{ $values := $.Values -}}
{{- $nats := printf "%s://%s:4222" (ternary "tls" "nats" (ne $values.nats.tlsSecret "")) (include "fabric.name" (list $ "nats")) -}}
FABRIC_NATS_URL: {{ $values.nats.url | default $nats | quote }}
FABRIC_NATS_PASSWORD_FILE: /etc/fabric/nats-password
FABRIC_NATS_REPLICAS: {{ $values.nats.replicas }}
{{- if $values.nats.tlsSecret }}
FABRIC_NATS_CA_FILE: /etc/fabric/nats-ca.crt
{{- end }}
FABRIC_STATE: /var/lib/fabric
FABRIC_STORE: {{ $values.store.url | quote }}
FABRIC_HEALTH_HOST: 0.0.0.0
FABRIC_HEALTH_PORT: 8471
{{- if $values.tracing.otlpEndpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ $values.tracing.otlpEndpoint | quote }}
OTEL_EXPORTER_OTLP_PROTOCOL: {{ $values.tracing.otlpProtocol | default "http/protobuf" | quote }}
{{- end }}
{{- if eq $name "preflight" }}
FABRIC_TEAM_SECRETS: "true"
{{- if ($values.preflight).registrySecret }}
FABRIC_REGISTRY_AUTH_FILE: /etc/fabric/registries.json
{{- end }}
{{- end }}
{{- if eq $name "executor" }}
FABRIC_BACKEND: kubernetes
FABRIC_HELPER_IMAGE: {{ (last .).helperImage | quote }}
{{- end }}
{{- if eq $name "gateway" }}
{{- $redis := printf "%s://%s:6379" (ternary "rediss" "redis" (ne $values.redis.tlsSecret "")) (include "fabric.name" (list $ "redis")) }}
FABRIC_HOST: 0.0.0.0
FABRIC_PORT: 8470
FABRIC_CONFIG: /etc/fabric/fabric.yaml
FABRIC_NEWEST_RULES: "true"
FABRIC_TOKEN_FILE: /etc/fabric/token
FABRIC_REDIS_URL: {{ $values.redis.url | default $redis | quote }}
{{- if include "fabric.redisSecret" $ }}
FABRIC_REDIS_PASSWORD_FILE: /etc/fabric/redis-password
{{- end }}
{{- if $values.redis.tlsSecret }}
FABRIC_REDIS_CA_FILE: /etc/fabric/redis-ca.crt
{{- end }}
{{- if $values.gateway.access }}
FABRIC_ACCESS_FILE: /etc/fabric/access.yaml
{{- end }}
{{- if $values.gateway.tlsSecret }}
FABRIC_TLS_CERT_FILE: /etc/fabric/tls.crt
FABRIC_TLS_KEY_FILE: /etc/fabric/tls.key
{{- end }}
{{- with $values.tracing.jaegerUrl }}
FABRIC_JAEGER_URL: {{ quote . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The files that those variables name. A service is given its own password and no other: (list $ name) */}}
{{- define "fabric.files" -}}
{{- $ := first . }}{{ $name := last . }}{{ $values := $.Values -}}
- secret: {name: {{ $values.nats.credentialsSecret }}, items: [{key: {{ $name }}, path: nats-password}]}
{{- with $values.nats.tlsSecret }}
- secret: {name: {{ . }}, items: [{key: ca.crt, path: nats-ca.crt}]}
{{- end }}
{{- if and (eq $name "preflight") ($values.preflight).registrySecret }}
- secret: {name: {{ $values.preflight.registrySecret }}, items: [{key: config.json, path: registries.json}]}
{{- end }}
{{- if eq $name "gateway" }}
- configMap: {name: {{ include "fabric.name" . }}}
- secret: {name: {{ $values.gateway.tokenSecret | default (include "fabric.name" .) }}, items: [{key: token, path: token}]}
{{- with include "fabric.redisSecret" $ }}
- secret: {name: {{ . }}, items: [{key: password, path: redis-password}]}
{{- end }}
{{- with $values.redis.tlsSecret }}
- secret: {name: {{ . }}, items: [{key: ca.crt, path: redis-ca.crt}]}
{{- end }}
{{- with $values.gateway.tlsSecret }}
- secret: {name: {{ . }}, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}
{{- end }}
{{- end }}
{{- end -}}
