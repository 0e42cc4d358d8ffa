# From the repository's root: docker build -f deploy/Dockerfile -t stream-app .
FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
# Compiled now, since the files will be read-only.
ENV VIRTUAL_ENV=/opt/stream-app UV_COMPILE_BYTECODE=1
WORKDIR /build
COPY pyproject.toml requirements.lock ./
# The lock covers the tests' tools too. As constraints, it gives versions and hashes to what a worker needs, and no more.
RUN uv venv "$VIRTUAL_ENV" && uv pip install --require-hashes --requirements pyproject.toml --extra protobuf --constraints requirements.lock
# The libraries' own tests and headers, and Arrow's RPC client.
RUN cd "$VIRTUAL_ENV"/lib/python*/site-packages && rm -r pyarrow/include pyarrow/*flight* $(find scipy pyarrow -name tests -prune)
COPY . .
RUN uv pip install --no-deps .

FROM python:3.13-slim
COPY --from=build /opt/stream-app /opt/stream-app
ENV PATH=/opt/stream-app/bin:$PATH STREAM_APP_HTTP_BIND=0.0.0.0:6066 HOME=/tmp STREAM_APP_CACHE=/var/cache/stream-app
RUN install --directory --owner=10001 --group=10001 /var/cache/stream-app
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /tmp
EXPOSE 6066
ENTRYPOINT ["stream-app"]
CMD ["run"]
