# One image for the dispatcher, the worker and the command line.
ARG PYTHON_IMAGE=python:3.11-slim
FROM ${PYTHON_IMAGE}

# The official image ships no bytecode, and the services' root is read-only.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)" \
 && python3 -m venv /opt/skillcell
ENV PATH=/opt/skillcell/bin:$PATH SKILLCELL_HOME=/state

COPY . /src
# A new volume takes its owner and mode from the folder that it is mounted on.
RUN pip install --quiet --no-cache-dir --constraint /src/requirements.lock '/src[server,search]' \
 && groupadd --gid 10001 skillcell \
 && useradd --uid 10001 --gid 10001 --create-home skillcell \
 && install -d -o skillcell -g skillcell -m 0700 \
      /state/dispatcher /state/worker /state/redis /state/registry /state/operator /state/files \
      /home/skillcell/.cache

USER 10001:10001
CMD ["skillcell", "--help"]
