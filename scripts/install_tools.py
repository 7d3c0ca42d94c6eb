"""Install every program that the tests run into `.tools/`. What is already on PATH is left alone."""

import sys

import cluster_nats
import npm_nats

from fabric_jobs.local.errors import LocalError
from fabric_jobs.local.programs import NATS, REDIS, Program, install

KUBERNETES = "kubernetes-server=1.34"

PROGRAMS = [
    NATS,
    REDIS,
    Program("etcd", conda="etcd", brew="etcd"),
    Program("kube-apiserver", conda=KUBERNETES),
    Program("kube-scheduler", conda=KUBERNETES),
    Program("kube-controller-manager", conda=KUBERNETES),
    Program("kubectl", conda="kubernetes-client=1.34", brew="kubernetes-cli"),
    Program("weed", conda="seaweedfs", brew="seaweedfs"),
    Program("jaeger-all-in-one", conda="jaeger-all-in-one"),
    Program("promtool", debian="prometheus", brew="prometheus"),
    Program("prometheus", debian="prometheus", brew="prometheus"),
    Program("node", conda="nodejs", brew="node"),
    Program("npm", conda="nodejs", brew="node"),
    Program("helm", conda="kubernetes-helm", brew="helm"),
    Program("docker-compose", conda="docker-compose", brew="docker-compose"),
    Program("docker-registry", debian="docker-registry"),
    Program("git-lfs", debian="git-lfs", conda="git-lfs", brew="git-lfs"),
    Program("busybox", debian="busybox-static"),
    Program("jupyter-lab", conda="jupyterlab", brew="jupyterlab"),
    Program("chromium", debian="chromium"),
]

if __name__ == "__main__":
    wanted = [program for program in PROGRAMS if program.name in sys.argv[1:] or not sys.argv[1:]]
    try:
        install(wanted, report=lambda line: print(line, flush=True))
    except LocalError as error:
        sys.exit(str(error))
    if cluster_nats.NAME in sys.argv[1:] or not sys.argv[1:]:
        cluster_nats.install()
    if not sys.argv[1:]:
        npm_nats.install()
