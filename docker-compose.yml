# All of Fabric on one Docker host. Jobs run as processes in the executor's container.
#
#   deploy/compose/make-secrets.sh
#   docker compose up --build --wait
#   export FABRIC_URL=http://127.0.0.1:8470 FABRIC_TOKEN=$(cat .fabric/compose/token)

name: fabric

x-settings: &settings
  FABRIC_NATS_URL: nats://nats:4222
  FABRIC_NATS_PASSWORD_FILE: /run/secrets/nats-password
  FABRIC_STATE: /var/lib/fabric
  FABRIC_STORE: s3://fabric/store
  FABRIC_HEALTH_PORT: "8471"
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ALLOW_HTTP: "true"
  AWS_REGION: us-east-1
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

x-service: &service
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *settings
  env_file:
    - {path: .fabric/compose/s3.env, required: false}
  depends_on:
    nats: {condition: service_healthy}
    s3: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8471/readyz')"]
    interval: 10s
    start_period: 60s

services:
  nats:
    image: nats:2.11-alpine
    command: [nats-server, --config, /run/secrets/authorization.conf, --jetstream, --store_dir, /data,
              --addr, 0.0.0.0, --port, "4222", --http_port, "8222"]
    restart: unless-stopped
    ports: ["127.0.0.1:4222:4222"]
    secrets: [authorization.conf]
    volumes: ["nats:/data"]
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s

  # A cache that the gateway fills from the log, so it has no volume.
  redis:
    image: redis:7.2-alpine
    command: [sh, -c, 'exec redis-server --bind 0.0.0.0 --port 6379 --save "" --requirepass "$$(cat /run/secrets/redis)"']
    user: redis
    restart: unless-stopped
    secrets: [redis]
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH=$$(cat /run/secrets/redis) redis-cli ping | grep -q PONG']
      interval: 5s

  # Only the S3 port, which checks signatures, leaves the container.
  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -dir=/data, -filer, -s3, -s3.config=/run/secrets/s3.json, -s3.port=8333,
              -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0,
              -master.telemetry=false, -volume.max=0]
    restart: unless-stopped
    ports: ["127.0.0.1:8333:8333"]
    secrets: [s3.json]
    volumes: ["s3:/data"]
    healthcheck:
      # Healthy once the bucket exists, so the first check makes it.
      test: [CMD-SHELL, 'wget -qO /dev/null --post-data= --header Content-Type: http://127.0.0.1:8888/buckets/fabric/;
                         wget -qO /dev/null http://127.0.0.1:8888/buckets/fabric/ &&
                         wget -qO /dev/null http://127.0.0.1:8333/healthz']
      interval: 5s
      start_period: 60s

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:14269/"]
      interval: 10s

  gateway:
    <<: *service
    build: {context: ., target: gateway}
    command: [fabric-gateway]
    environment:
      <<: *settings
      FABRIC_HOST: 0.0.0.0
      FABRIC_PORT: "8470"
      FABRIC_TOKEN_FILE: /run/secrets/token
      FABRIC_REDIS_URL: redis://redis:6379
      FABRIC_REDIS_PASSWORD_FILE: /run/secrets/redis
      FABRIC_CONFIG: /etc/fabric/fabric.yaml
      FABRIC_NEWEST_RULES: "true"
      FABRIC_JAEGER_URL: http://127.0.0.1:16686
    depends_on:
      nats: {condition: service_healthy}
      redis: {condition: service_healthy}
      s3: {condition: service_healthy}
    ports: ["127.0.0.1:8470:8470"]
    secrets: [token, redis, {source: nats-gateway, target: nats-password}]
    volumes: ["gateway:/var/lib/fabric", "./deploy/compose/fabric.yaml:/etc/fabric/fabric.yaml:ro"]

  preflight:
    <<: *service
    build: {context: ., target: preflight}
    command: [fabric-preflight]
    secrets: [{source: nats-preflight, target: nats-password}]
    volumes: ["preflight:/var/lib/fabric"]

  admission:
    <<: *service
    build: {context: ., target: admission}
    command: [fabric-admission]
    secrets: [{source: nats-admission, target: nats-password}]
    volumes: ["admission:/var/lib/fabric"]

  placement:
    <<: *service
    build: {context: ., target: placement}
    command: [fabric-placement]
    secrets: [{source: nats-placement, target: nats-password}]
    volumes: ["placement:/var/lib/fabric"]

  provisioner:
    <<: *service
    build: {context: ., target: provisioner}
    command: [fabric-provisioner]
    secrets: [{source: nats-provisioner, target: nats-password}]
    volumes: ["provisioner:/var/lib/fabric"]

  executor:
    <<: *service
    build: {context: ., target: executor}
    command: [fabric-executor]
    secrets: [{source: nats-executor, target: nats-password}]
    volumes: ["executor:/var/lib/fabric"]

  publisher:
    <<: *service
    build: {context: ., target: publisher}
    command: [fabric-publisher]
    secrets: [{source: nats-publisher, target: nats-password}]
    volumes: ["publisher:/var/lib/fabric"]

volumes:
  nats:
  s3:
  gateway:
  preflight:
  admission:
  placement:
  provisioner:
  executor:
  publisher:

secrets:
  authorization.conf: {file: .fabric/compose/authorization.conf}
  redis: {file: .fabric/compose/redis}
  s3.json: {file: .fabric/compose/s3.json}
  token: {file: .fabric/compose/token}
  nats-gateway: {file: .fabric/compose/gateway}
  nats-preflight: {file: .fabric/compose/preflight}
  nats-admission: {file: .fabric/compose/admission}
  nats-placement: {file: .fabric/compose/placement}
  nats-provisioner: {file: .fabric/compose/provisioner}
  nats-executor: {file: .fabric/compose/executor}
  nats-publisher: {file: .fabric/compose/publisher}
