apiVersion: v2
name: qgpu
description: GPU sharing for Kubernetes that keeps whole cards free
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, nvidia]
