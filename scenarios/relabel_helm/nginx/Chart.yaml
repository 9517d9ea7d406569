apiVersion: v2
name: nginx
version: 0.1.0
