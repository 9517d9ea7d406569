"""An operator that knows nothing of shardctl. Its one argument is a label selector."""

import sys
import time

from kubernetes import client, config

config.load_config()
api = client.CustomObjectsApi()
while True:
    sites = api.list_cluster_custom_object("demo.shardctl.io", "v1", "sites", label_selector=sys.argv[1])
    for site in sites["items"]:
        print("working on", site["metadata"]["name"], flush=True)
    time.sleep(1)
