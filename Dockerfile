# docker build -t radvqa .                       the CPU image
# docker build -t radvqa:cuda --target cuda .    for `docker run --gpus all`

FROM python:3.14-slim-trixie AS build-cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY . .
RUN python -m venv /opt/radvqa && /opt/radvqa/bin/pip install --only-binary :all: -c constraints.txt ".[grpc]"

# CUDA and cuDNN come as wheels, so the host needs only a driver and the NVIDIA Container Toolkit.
FROM build-cpu AS build-cuda
RUN /opt/radvqa/bin/pip install --only-binary :all: -c constraints.txt ".[cuda,grpc]"

FROM python:3.14-slim-trixie AS runtime
# The home directory holds the generated audit key, apart from the registry and any audit file.
RUN useradd --uid 10001 --user-group --create-home radvqa && install -d -o radvqa /var/lib/radvqa
ENV PATH=/opt/radvqa/bin:$PATH RADVQA_HOST=0.0.0.0 RADVQA_PORT=8000 RADVQA_REGISTRY=/var/lib/radvqa
USER 10001
# HTTP, and gRPC once RADVQA_GRPC_PORT=8001 is set.
EXPOSE 8000 8001
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:' + os.environ['RADVQA_PORT'] + '/readyz')"]
ENTRYPOINT ["radvqa"]
CMD ["serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/radvqa /opt/radvqa
# Without a working GPU this image stops with the reason, rather than serving slowly.
ENV RADVQA_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=build-cpu /opt/radvqa /opt/radvqa
ENV RADVQA_DEVICE=cpu
