# One image for every role. Build it from the root of the checkout:
#   docker build -f deploy/Dockerfile -t airlock .
FROM golang:1.26-bookworm AS build
ENV GOTOOLCHAIN=go1.27.3 XDG_CACHE_HOME=/cache
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -o /opt/airlock/airlock ./cmd/airlock \
 && CGO_ENABLED=0 go build -trimpath -o /opt/airlock/airlock-guest ./cmd/airlock-guest \
 && /opt/airlock/airlock setup onnx runsc \
 && mkdir /opt/airlock/runtimes \
 && mv /cache/airlock/onnxruntime-* /cache/airlock/gvisor-* /opt/airlock/runtimes/

FROM debian:bookworm-slim
# Jobs see this image's /usr: derive from it to give your agents more tools.
RUN apt-get update \
 && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home airlock \
 && install -d -o airlock -g airlock -m 0700 /var/lib/airlock /var/lib/airlock-pool /workspaces
COPY --from=build /opt/airlock /opt/airlock
ENV PATH=/opt/airlock:$PATH AIRLOCK_HOME=/var/lib/airlock
USER 10001
ENTRYPOINT ["airlock"]
