# The ClickHouse engine is built for x86-64 only.
FROM --platform=linux/amd64 golang:1.26-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /src
COPY . .
RUN go build -trimpath -o /out/pgsilt ./cmd/pgsilt && install -m 644 "$(go run ./scripts/engine)" /out/libchdb.so

FROM --platform=linux/amd64 debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists \
    && useradd --system --create-home --home-dir /var/lib/pgsilt pgsilt
COPY --from=build /out/pgsilt /usr/local/bin/
COPY --from=build /out/libchdb.so /usr/local/lib/pgsilt/
USER pgsilt
WORKDIR /var/lib/pgsilt
VOLUME /var/lib/pgsilt
EXPOSE 8344
ENTRYPOINT ["pgsilt"]
CMD ["run"]
