# From the repository's root: docker build -f deploy/Dockerfile -t spillway .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH make build OUT=/out/bin VERSION=$VERSION && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin /bin
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PATH=/bin SPILLWAY_DATA_DIR=/data SPILLWAY_STATE_DIR=/data
VOLUME /data
# The image also has agent and spillctl.
CMD ["controlplane", "--listen", "0.0.0.0:8080"]
