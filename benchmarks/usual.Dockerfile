# The Dockerfile that people write for themselves. `--target python` stands in for the python:3.11-slim that it starts from.
ARG BASE
ARG SLIM

FROM ${SLIM} AS slim
RUN rm -rf /opt/python/lib/python3.11/site-packages/* && python -m ensurepip

FROM ${BASE} AS python
COPY --from=slim /opt/python /opt/python
ENV PATH=/opt/python/bin:$PATH

FROM python
COPY code /app
# `online` only passes on this host's mirror and certificates.
RUN --mount=type=secret,id=network --mount=type=secret,id=ca-bundle --mount=type=secret,id=netrc \
    --mount=source=online,target=/online \
    /online python -m pip install --no-cache-dir --requirement /app/requirements.txt
