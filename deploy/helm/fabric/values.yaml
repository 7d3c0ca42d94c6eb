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

# What each team's namespace gets, beside roles for the executor and preflight. `config.kubernetes` names the
# namespaces. If a pool has a `slices.probe_image`, the probes have one too, as the team `fabric-probes`.
teamNamespaces:
  create: true  # One that exists already is left as it is.
  podSecurity: ""  # The Pod Security level to enforce. Jobs pass `restricted` unless a pod template asks for more.
  serviceAccount: ""  # Made there with the pull secrets below. Jobs' pods run as it.
  serviceAccountAnnotations: {}  # For workload identity. In these and in the names below, {team} is the team.
  # Each Secret that the release's namespace has is copied at every install and upgrade.
  storageSecret: ""  # Variables with which pods stage their files. Leave it out with workload identity.
  pullSecrets: []  # Preflight may read these and no others, so also list those that the teams make themselves.
  gitSecret: ""  # With `git-credentials`, or with `ssh-privatekey` and `known_hosts`.
  teams: {}  # By team, any of the keys above but `create` and `serviceAccount`, in place of them.

preflight:
  # A Secret with a Docker `config.json` that serves every team, as the nodes' own logins do.
  registrySecret: ""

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
  otlpEndpoint: ""  # A collector that takes OTLP, such as http://collector:4318.
  otlpProtocol: http/protobuf  # Or grpc, which is usually on port 4317.
  jaegerUrl: ""  # Where people open a trace.

networkPolicy:
  enabled: true
  # Who may reach the API, the metrics and NATS, as NetworkPolicy peers. Fabric's own pods always reach NATS.
  api: [{namespaceSelector: {}}]
  metrics: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  nats: []
