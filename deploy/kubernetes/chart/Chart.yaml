apiVersion: v2
name: millrace
description: A parallel file system for AI training, with its CSI driver
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
