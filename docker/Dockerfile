# From the repository's root: docker build -f docker/Dockerfile -t mailsvc .

FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY mailsvc mailsvc
COPY migrations migrations
COPY templates templates
ARG EXTRAS=postgres,chat,aws
RUN python -m venv --without-pip /opt/mailsvc \
    && pip --python /opt/mailsvc/bin/python install --no-cache-dir -c constraints.txt ".[${EXTRAS}]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data --shell /usr/sbin/nologin mailsvc \
    && install -d -o mailsvc -g mailsvc -m 0700 /data
COPY --from=build /opt/mailsvc /opt/mailsvc
ENV PATH=/opt/mailsvc/bin:$PATH \
    MAILSVC_DATA_DIR=/data \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8587
# http.client, because the image has no curl and urllib would go through an HTTP_PROXY.
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8587, timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["mailsvc"]
CMD ["serve", "--host", "0.0.0.0"]
