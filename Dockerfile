# One target per service, each with only its own dependencies:
#   docker build --target admission --tag fabric/admission:0.2.0 .

ARG PYTHON_IMAGE=python:3.12-slim-bookworm

FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY schemas schemas
COPY services services
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM ${PYTHON_IMAGE} AS base
COPY --from=wheel /wheels /wheels
RUN useradd --uid 10001 --create-home fabric \
    && install --directory --owner fabric --group root --mode 0770 /var/lib/fabric
ENV FABRIC_STATE=/var/lib/fabric PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /var/lib/fabric

FROM base AS gateway
RUN pip install "$(echo /wheels/*.whl)[gateway]"
USER 10001
CMD ["fabric-gateway"]

# git fetches sources, and the helper logs in to Amazon ECR with the pod's own identity.
FROM base AS preflight
RUN apt-get update && apt-get install --yes --no-install-recommends \
    amazon-ecr-credential-helper git git-lfs openssh-client && rm -rf /var/lib/apt/lists/*
RUN pip install "$(echo /wheels/*.whl)[preflight]"
USER 10001
CMD ["fabric-preflight"]

FROM base AS admission
RUN pip install "$(echo /wheels/*.whl)[admission]"
USER 10001
CMD ["fabric-admission"]

FROM base AS placement
RUN pip install "$(echo /wheels/*.whl)[placement]"
USER 10001
CMD ["fabric-placement"]

FROM base AS provisioner
RUN pip install "$(echo /wheels/*.whl)[provisioner]"
USER 10001
CMD ["fabric-provisioner"]

# With busybox, it can also serve as the helper image.
FROM base AS executor
RUN apt-get update && apt-get install --yes --no-install-recommends busybox-static && rm -rf /var/lib/apt/lists/*
RUN pip install "$(echo /wheels/*.whl)[executor]"
USER 10001
CMD ["fabric-executor"]

FROM base AS publisher
RUN pip install "$(echo /wheels/*.whl)[publisher]"
USER 10001
CMD ["fabric-publisher"]

# Every job's pod pulls this one, so it has no client for Kubernetes, NATS or HTTP, and of botocore only S3's part.
FROM wheel AS helper-packages
RUN apt-get update && apt-get install --yes --no-install-recommends busybox-static
COPY scripts/install_helper.py .
RUN python install_helper.py /wheels/*.whl /packages

FROM ${PYTHON_IMAGE} AS helper
COPY --from=helper-packages /bin/busybox /bin/busybox
COPY --from=helper-packages /packages /packages
ENV PYTHONPATH=/packages
# The base image ships no bytecode, and a pod's user could not save any.
RUN python -c "import fabric_jobs.executor.kubernetes.pod.agent, fabric_jobs.executor.kubernetes.pod.toolkit"
USER 10001
