# Any Debian 12 or newer will do.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates git gpg gpg-agent gpgv openssh-client python3 tini \
    && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
# The base's authorities, so that a base that trusts a mirror builds behind it.
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements/image-build.txt requirements/image.txt requirements/
RUN python3 -m venv /opt/build \
    && /opt/build/bin/pip install --require-hashes --requirement requirements/image-build.txt \
    && python3 -m venv --without-pip /opt/gitopsd \
    && /opt/build/bin/pip --python /opt/gitopsd/bin/python install --require-hashes --requirement requirements/image.txt
ARG KUSTOMIZE_VERSION=5.8.1
ARG HELM_VERSION=4.2.0
ARG SOPS_VERSION=3.13.1
ARG COSIGN_VERSION=3.0.4
RUN /opt/build/bin/python -c "import asyncio, rattler, sys; \
records = asyncio.run(rattler.solve(['conda-forge'], sys.argv[1:], virtual_packages=rattler.VirtualPackage.detect())); \
asyncio.run(rattler.install(records, '/opt/tools', show_progress=False))" \
    "kustomize ==${KUSTOMIZE_VERSION}" "kubernetes-helm ==${HELM_VERSION}" "go-sops ==${SOPS_VERSION}" \
    "cosign ==${COSIGN_VERSION}"
COPY pyproject.toml README.md LICENSE ./
COPY config config
COPY gitopsd gitopsd
RUN /opt/build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
    && /opt/build/bin/pip --python /opt/gitopsd/bin/python install --no-deps dist/*.whl

FROM runtime
# ssh refuses to run for a user id that has no name.
RUN groupadd --gid 65532 gitopsd \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /tmp --shell /usr/sbin/nologin gitopsd \
    && install -d -o gitopsd -g gitopsd /var/cache/gitopsd
COPY --from=build /opt/tools/bin/kustomize /opt/tools/bin/helm /opt/tools/bin/sops /opt/tools/bin/cosign /usr/local/bin/
COPY --from=build /opt/gitopsd /opt/gitopsd
ENV PATH=/opt/gitopsd/bin:/usr/local/bin:/usr/bin:/bin GITOPSD_CACHE_DIR=/var/cache/gitopsd
USER 65532:65532
EXPOSE 8080
# The init reaps what git leaves behind when it is killed at a deadline.
ENTRYPOINT ["tini", "-s", "--", "gitopsd"]
CMD ["--help"]
