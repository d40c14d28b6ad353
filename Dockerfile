ARG BASE_IMAGE=debian:13-slim

FROM ${BASE_IMAGE} AS runtime
# pyverbs, libibverbs and the providers come from one source package, so they match.
# pyverbs depends on udev, which would bring all of systemd unless it is given the standalone sysusers.
# libdrm, libelf and libnuma are what a host's ROCm links to.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        python3 python3-pyverbs ibverbs-providers systemd-standalone-sysusers \
        libdrm-amdgpu1 libelf1 libnuma1 \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && python3 -m venv --system-site-packages --without-pip /opt/gpurdma
WORKDIR /source
COPY requirements/runtime.txt requirements/
RUN pip --python /opt/gpurdma/bin/python install --no-cache-dir --ignore-installed --no-deps --no-compile \
        --only-binary :all: --requirement requirements/runtime.txt
# The generated Kubernetes API classes are not imported. Their bytecode would be a fifth of the image, and slow to make.
RUN python3 -m compileall -q -j 0 -x '/kubernetes/.*client/(api|models)/' /opt/gpurdma/lib
COPY pyproject.toml README.md LICENSE ./
COPY operator operator
RUN pip --python /opt/gpurdma/bin/python install --no-cache-dir --no-deps .

FROM runtime
COPY --from=build /opt/gpurdma /opt/gpurdma
# ROCM=true adds Debian's own HSA runtime. It comes last, so that both images share all the layers above.
ARG ROCM=false
RUN if [ "$ROCM" = true ]; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libhsa-runtime64-1 \
        && apt-get clean \
        && rm -rf /var/lib/apt/lists/*; \
    fi
ARG VERSION
LABEL org.opencontainers.image.title=gpurdma \
    org.opencontainers.image.version=${VERSION} \
    org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/opt/gpurdma/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# nobody: a number, so that the kubelet can check runAsNonRoot, and one with a name, which kopf asks for.
USER 65534:65534
ENTRYPOINT ["gpurdma"]
