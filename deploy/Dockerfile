# docker build --file deploy/Dockerfile --tag landfall .

ARG TERRAFORM_VERSION=1.15.5
ARG OPENTOFU_VERSION=1.11.5
ARG CONFTEST_VERSION=0.68.0

FROM hashicorp/terraform:${TERRAFORM_VERSION} AS terraform
FROM ghcr.io/opentofu/opentofu:${OPENTOFU_VERSION}-minimal AS opentofu
FROM openpolicyagent/conftest:v${CONFTEST_VERSION} AS conftest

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
# The user, its ids and its home are those of Atlantis's image, so that volumes and mounts carry over.
RUN groupadd --gid 1000 atlantis \
    && useradd --system --uid 100 --gid 1000 --create-home --shell /bin/bash atlantis \
    && install --directory --owner atlantis --group atlantis /atlantis-data \
    && mkdir /docker-entrypoint.d \
    && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git git-lfs jq openssh-client tini unzip \
    && rm -rf /var/lib/apt/lists/* \
    && ln --symbolic landfall /usr/local/bin/atlantis
COPY --from=terraform /bin/terraform /usr/local/bin/
COPY --from=opentofu /usr/local/bin/tofu /usr/local/bin/
COPY --from=conftest /conftest /usr/local/bin/
COPY --from=terragrunt /terragrunt /usr/local/bin/
COPY --from=build /landfall /usr/local/bin/
COPY --chmod=755 deploy/docker-entrypoint.sh /usr/local/bin/

USER 100:1000
ENV HOME=/home/atlantis
WORKDIR /home/atlantis
EXPOSE 4141
HEALTHCHECK --interval=30s --timeout=10s --start-period=1m \
    CMD for scheme in http https; do \
        curl --fail --silent --insecure --noproxy '*' "$scheme://localhost:${ATLANTIS_PORT:-4141}/healthz" && exit; \
    done; exit 1
# tini signals the server alone, which lets its applies finish.
ENTRYPOINT ["tini", "-s", "--", "docker-entrypoint.sh"]
CMD ["server"]
