# docker build --file deploy/Dockerfile --tag landfall .

ARG TERRAFORM_VERSION=1.15.5
ARG OPENTOFU_VERSION=1.12.5
ARG CONFTEST_VERSION=0.68.0

FROM hashicorp/terraform:${TERRAFORM_VERSION} AS terraform
FROM ghcr.io/opentofu/opentofu:${OPENTOFU_VERSION}-minimal AS opentofu
FROM openpolicyagent/conftest:v${CONFTEST_VERSION} AS conftest
FROM alpine:3.23 AS alpine

FROM rust:1.95-trixie AS terragrunt
ARG TERRAGRUNT_VERSION=1.0.6
ARG TARGETARCH
WORKDIR /download
RUN release="https://github.com/gruntwork-io/terragrunt/releases/download/v${TERRAGRUNT_VERSION}" \
    && curl --fail --silent --show-error --location --remote-name-all \
        "$release/terragrunt_linux_${TARGETARCH}" "$release/SHA256SUMS" \
    && sha256sum --check --ignore-missing SHA256SUMS \
    && install "terragrunt_linux_${TARGETARCH}" /terragrunt

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY migrations migrations
COPY crates crates
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --package landfall && cp target/release/landfall /landfall

FROM debian:trixie-slim
# The users, their ids and their home are those of Atlantis's images, so that volumes and mounts carry over.
RUN groupadd --gid 1000 atlantis \
    && useradd --system --uid 100 --gid 1000 --shell /bin/bash atlantis \
    && useradd --uid 1000 --gid 1000 --home-dir /home/atlantis --shell /bin/bash atlantis2 \
    && install --directory --owner atlantis --group atlantis --mode 775 /home/atlantis /atlantis-data \
    && mkdir /docker-entrypoint.d \
    && apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl dumb-init git git-lfs gnupg jq openssh-client openssl tini unzip wget \
    && rm -rf /var/lib/apt/lists/* \
    && ln --symbolic landfall /usr/local/bin/atlantis

# Scripts were written for Alpine's BusyBox, so it is `sh`, and supplies the commands that Debian lacks. Debian's own
# build will not do: its `source .env` looks only on PATH, and it drops a variable with a name like TF_VAR_my-name.
COPY --from=alpine /lib/ld-musl-*.so.1 /usr/lib/
COPY --from=alpine /bin/busybox /usr/bin/
# `dash` gives the shell of Atlantis's Debian image, whose `echo` reads backslashes.
ARG SH=busybox
RUN for name in $(busybox --list); do \
        [ -e "/usr/bin/$name" ] || [ -e "/usr/sbin/$name" ] || ln --symbolic busybox "/usr/bin/$name"; \
    done \
    && dpkg-divert --local --no-rename --divert /usr/bin/sh.debian /usr/bin/sh \
    && ln --symbolic --force "$SH" /usr/bin/sh \
    && sh -c true

# A project that pins a release of Atlantis's image, or of an earlier one of these, needs no download.
COPY --from=hashicorp/terraform:1.8.5 /bin/terraform /usr/local/bin/terraform1.8.5
COPY --from=hashicorp/terraform:1.9.8 /bin/terraform /usr/local/bin/terraform1.9.8
COPY --from=hashicorp/terraform:1.10.5 /bin/terraform /usr/local/bin/terraform1.10.5
COPY --from=hashicorp/terraform:1.14.9 /bin/terraform /usr/local/bin/terraform1.14.9
COPY --from=ghcr.io/opentofu/opentofu:1.11.5-minimal /usr/local/bin/tofu /usr/local/bin/tofu1.11.5
COPY --from=ghcr.io/opentofu/opentofu:1.12.5-minimal /usr/local/bin/tofu /usr/local/bin/tofu1.12.5
COPY --from=terraform /bin/terraform /usr/local/bin/
COPY --from=opentofu /usr/local/bin/tofu /usr/local/bin/
COPY --from=conftest /conftest /usr/local/bin/
COPY --from=terragrunt /terragrunt /usr/local/bin/
COPY --from=build /landfall /usr/local/bin/
COPY --chmod=755 deploy/docker-entrypoint.sh /usr/local/bin/

# HOME is not set here, or the steps that a derived image takes as root would leave root's files in it.
USER 100:1000
EXPOSE 4141
HEALTHCHECK --interval=30s --timeout=10s --start-period=1m \
    CMD for scheme in http https; do \
        curl --fail --silent --insecure --noproxy '*' "$scheme://localhost:${ATLANTIS_PORT:-4141}/healthz" && exit; \
    done; exit 1
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["server"]
