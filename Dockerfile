# An image that stands in for the vLLM production-stack router's. See docs/installing.md.
FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/lib.sh scripts/
RUN bash -c 'source scripts/lib.sh && ensure_packages "${BUILD_PACKAGES[@]}" "${DEB_PACKAGES[@]}"'
COPY . .
RUN cmake -S . -B build -G Ninja && cmake --build build --target package

FROM debian:12-slim
COPY --from=build /src/build/perigee_*.deb /tmp/
# The user's id is fixed, for volumes and for runAsNonRoot. /app and the two names of the
# program are those of production-stack's image. A new volume takes the owner of the default
# directory that it is mounted on.
RUN groupadd --gid 10001 perigee \
 && useradd --uid 10001 --gid perigee --home-dir /var/lib/perigee --shell /usr/sbin/nologin perigee \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/perigee_*.deb \
 && rm -rf /tmp/perigee_*.deb /var/lib/apt/lists/* \
 && install -d -o perigee -g perigee /app /app/semantic_cache /tmp/vllm_files \
 && mkdir -p /opt/venv/bin \
 && ln -s /usr/bin/perigee /opt/venv/bin/vllm-router \
 && ln -s /usr/bin/perigee /usr/local/bin/vllm-router
USER 10001:10001
WORKDIR /app
EXPOSE 8001
ENTRYPOINT ["/usr/bin/perigee"]
