FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/verdict \
    && /opt/verdict/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres,telemetry,anthropic,openai,google]'

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home --home-dir /data verdict
COPY --from=build /opt/verdict /opt/verdict
ENV PATH="/opt/verdict/bin:$PATH" VERDICT_STORAGE=/data/verdict.db
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["verdict"]
CMD ["serve", "--host", "0.0.0.0"]
