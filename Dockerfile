# The coordinator's image, and the base of operators' images. See docs/helm.md.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
# The `ansible` extra is for an operator whose watches.yaml names roles or playbooks.
ARG EXTRAS=""
RUN python -m venv /opt/shardctl && /opt/shardctl/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"
# py-rattler only downloads etcd and kube-apiserver for the demo and the tests, so the image does not need it.
RUN /opt/shardctl/bin/pip uninstall --yes py-rattler

FROM ${BASE}
RUN useradd --uid 65532 --no-create-home --home-dir /tmp shardctl && install -d -o 65532 /app
COPY --from=build /opt/shardctl /opt/shardctl
# HOME is not /tmp in a build, because a pod's volume on /tmp would hide what is installed there, such as Ansible collections.
ENV PATH=/opt/shardctl/bin:$PATH HOME=/app ANSIBLE_HOME=/app/.ansible
# Nothing is written outside /tmp at run time, so the root file system can be read-only.
ENV PYTHONDONTWRITEBYTECODE=1 XDG_CACHE_HOME=/tmp/.cache ANSIBLE_ASYNC_DIR=/tmp/.ansible_async
ENV ANSIBLE_PERSISTENT_CONTROL_PATH_DIR=/tmp/.ansible/pc ANSIBLE_SSH_CONTROL_PATH_DIR=/tmp/.ansible/cp
# With glibc's per-thread cache of small blocks, TLS reads make memory use grow slowly. See docs/performance.md.
ENV GLIBC_TUNABLES=glibc.malloc.tcache_count=0
WORKDIR /app
# The user is numeric because the kubelet cannot check runAsNonRoot against a name.
USER 65532
ENTRYPOINT ["shardctl"]
CMD ["coordinator"]
