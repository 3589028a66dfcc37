# For another crate, copy this file beside its Cargo.toml, and change PROGRAMS and CMD.

# This image already has the compilers and the OpenSSL and zlib headers that librdkafka needs.
FROM rust:1.100.1-trixie AS build
ARG PROGRAMS="summerhouse adstats wordcount wikipedia homeruns campaigns"
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked \
    && for program in $PROGRAMS; do install -D -t /out "target/release/$program" || exit; done

# The same Debian release as above, because the binaries link its OpenSSL and zlib.
FROM debian:13.6-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3t64 tzdata zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home summerhouse
COPY --from=build /out/ /usr/local/bin/
USER 10001
# The default store is a folder under the working directory, so that must be writable.
WORKDIR /home/summerhouse
# On Ctrl-C a topology commits and exits.
STOPSIGNAL SIGINT
CMD ["summerhouse", "--help"]
