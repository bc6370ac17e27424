# Your trains on top of Shunter. Build the base first, in the repository's root: docker build --tag shunter .
ARG BASE=shunter
FROM ${BASE}

USER root
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt
USER 10001:10001

COPY trains.py ./
CMD ["serve", "trains:app", "--host", "0.0.0.0"]
