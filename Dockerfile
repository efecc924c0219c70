# PyTorch's wheels bring their own CUDA libraries, so the host needs only a driver and NVIDIA's container toolkit.
ARG BASE=python:3.11-slim
FROM ${BASE}

ENV PIP_NO_CACHE_DIR=1 PATH=/opt/venv/bin:$PATH
WORKDIR /opt/oclbench

# The dependencies are several GB, so they get a layer that a change to the source does not rebuild.
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/venv \
    && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
        print(*p['dependencies'], *(each for extra in ('parquet', 'slurm', 'tensorboard', 'tune', 'wandb') for each in p['optional-dependencies'][extra]), sep='\n')" > requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt

COPY README.md LICENSE ./
COPY harness harness
COPY methods methods
COPY reports reports
RUN pip install --no-deps . && mkdir -m 1777 /data /work

# Under `--user`, there is no account to give a name or a home.
ENV OCLBENCH_DATA=/data USER=oclbench HOME=/tmp NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME ["/data", "/work"]
WORKDIR /work
ENTRYPOINT ["bench"]
CMD ["--help"]
