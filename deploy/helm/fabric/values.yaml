# Each service's image is <repository>/<service>:<tag>, a target of the Dockerfile.
image:
  repository: fabric
  tag: ""  # The chart's appVersion.
  helper: false  # Whether jobs' pods use <repository>/helper, at the executor's tag. If not, they use the executor's.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The operator's file. The gateway puts it in force when it starts, if it has changed.
config: {}

# Fabric's own bucket: sources, checkpoints, results on their way, and the archive of the log.
store:
  url: s3://fabric
  secret: ""  # A Secret of variables, such as AWS_ACCESS_KEY_ID. Leave it out with workload identity.

# Each team's namespace, as `config.kubernetes` names them, gets a Role for the executor.
teamNamespaces:
  create: true

# What every service gets. The same keys under `services.<name>` replace these.
defaults:
  enabled: true
  tag: ""
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  env: {}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  stateClaim: ""  # A ReadWriteMany claim of this service's own, as its FABRIC_STATE. None needs one.
  maxUnavailable: 1

services:
  gateway: {}
  preflight: {}
  admission: {}
  placement: {}
  provisioner: {}
  executor: {}
  publisher: {}

gateway:
  serviceType: ClusterIP
  tokenSecret: ""  # A Secret with the operator's `token`. Without one, the chart makes it.
  access: {}  # The access file: people, their roles, and the OpenID Connect provider.
  tlsSecret: ""  # With tls.crt and tls.key.

nats:
  # Made from the folder that `fabctl nats-config` writes.
  credentialsSecret: fabric-nats
  # With ca.crt, and for the chart's own servers tls.crt and tls.key too.
  tlsSecret: ""
  # Servers that exist already, with commas between. Without this the chart runs its own.
  url: ""
  replicas: 3  # Servers, and copies of the log.
  image: nats:2.11-alpine
  storage: 50Gi
  storageClass: ""
  syncInterval: 2m  # `always` makes each acknowledged write outlast a power cut, and is slower.
  resources:
    requests: {cpu: 500m, memory: 1Gi}

redis:
  passwordSecret: ""  # A Secret with `password`. Without one, the chart makes it for its own server.
  # With ca.crt, and for the chart's own server tls.crt and tls.key too.
  tlsSecret: ""
  # A server that exists already. Without this the chart runs its own.
  url: ""
  image: redis:7.2-alpine
  resources:
    requests: {cpu: 100m, memory: 512Mi}

tracing:
  otlpEndpoint: ""  # A collector that takes OTLP over HTTP, such as http://collector:4318.
  jaegerUrl: ""  # Where people open a trace.

networkPolicy:
  enabled: true
  # Who may reach the API, the metrics and NATS, as NetworkPolicy peers. Fabric's own pods always reach NATS.
  api: [{namespaceSelector: {}}]
  metrics: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  nats: []
