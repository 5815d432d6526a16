# Untested: it has never been built. From the repository's root:
#   docker build -f deploy/Dockerfile -t lattice .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# Add the programs that your agents run. curl is for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home lattice \
    && install -d -o lattice -g lattice -m 700 /data /project
COPY --from=build /installed/bin/lattice /usr/local/bin/
USER lattice
WORKDIR /project
VOLUME /data
ENV LATTICE_DATA=/data LATTICE_MODELS=/data/models LATTICE_LISTEN=0.0.0.0:7420
EXPOSE 7420
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:7420/healthz"]
ENTRYPOINT ["lattice"]
CMD ["serve"]
