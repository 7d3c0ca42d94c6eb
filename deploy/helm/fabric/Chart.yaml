apiVersion: v2
name: fabric
description: Batch jobs on a shared GPU fleet, with every wait explained
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
