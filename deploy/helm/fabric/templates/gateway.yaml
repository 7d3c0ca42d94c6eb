{{- if (include "fabric.services" . | fromYaml).gateway }}
{{- $part := list . "gateway" }}
apiVersion: v1
kind: Service
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
spec:
  type: {{ .Values.gateway.serviceType }}
  selector: {{- include "fabric.selector" $part | nindent 4 }}
  ports: [{name: api, port: 8470, targetPort: api}]
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fabric.metadata" $part | nindent 2 }}
data:
  fabric.yaml: {{ include "fabric.config" . | quote }}
  {{- with .Values.gateway.access }}
  access.yaml: {{ toYaml . | quote }}
  {{- end }}
{{- if not .Values.gateway.tokenSecret }}
---
{{ include "fabric.randomSecret" (list . "gateway" "token") }}
{{- end }}
{{- end }}
