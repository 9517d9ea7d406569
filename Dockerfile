# The coordinator's image, and the base of operators' images. See docs/helm.md.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
# The `ansible` extra is for an operator whose watches.yaml names roles or playbooks.
ARG EXTRAS=""
RUN python -m venv /opt/shardctl && /opt/shardctl/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
RUN useradd --uid 65532 --no-create-home --home-dir /tmp shardctl
COPY --from=build /opt/shardctl /opt/shardctl
# Nothing is written outside /tmp, so the root can be read-only.
ENV PATH=/opt/shardctl/bin:$PATH HOME=/tmp PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
# A number, as the kubelet cannot check runAsNonRoot against a name.
USER 65532
ENTRYPOINT ["shardctl"]
CMD ["coordinator"]
