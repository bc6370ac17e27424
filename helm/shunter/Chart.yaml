apiVersion: v2
name: shunter
description: Runs your trains as a job-runner microservice, with an API, worker pools and remote runners.
type: application
version: 0.1.0
appVersion: "0.1.0"
# The pre-stop delay is Kubernetes' own sleep action, so that an image needs no shell.
kubeVersion: ">=1.30.0-0"
keywords: [jobs, queue, worker, postgres]
