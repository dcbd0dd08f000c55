FROM python:3.12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential
# The engine is built for this machine's CPU. For another, pass --build-arg CMAKE_ARGS=-DGGML_NATIVE=OFF.
ARG CMAKE_ARGS
COPY patches /source/patches
RUN python -m venv /opt/flb-edge && /opt/flb-edge/bin/pip install --no-cache-dir /source/patches
COPY . /source
RUN /opt/flb-edge/bin/pip install --no-cache-dir "/source[serve,heic]"

FROM python:3.12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/* \
    && useradd --create-home flb-edge && install --directory --owner flb-edge /data
COPY --from=build /opt/flb-edge /opt/flb-edge
ENV PATH=/opt/flb-edge/bin:$PATH FLB_EDGE_HOME=/data
USER flb-edge
VOLUME /data
EXPOSE 8351
# Process 1 gets only the signals that it handles.
STOPSIGNAL SIGINT
ENTRYPOINT ["flb-edge", "serve", "--host", "0.0.0.0", "--allow-host", "flb-edge"]
