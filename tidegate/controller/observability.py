"""Prometheus's and Grafana's config, and the list of nodes that Prometheus follows."""

import json
from pathlib import Path

import yaml

from shared.config.model import Cluster
from tidegate.controller import own_files, status
from tidegate.controller.site import MARK

_TARGETS = "targets.json"
_FOLDER = "/etc/tidegate"
_DATA = "/var/lib/tidegate-disk/grafana"
# Title, unit and query.
_PANELS = [
    ("Nodes", "short", 'sum by (nodeset) (up{job="nodes"})'),
    ("CPU in use", "percentunit", '1 - avg by (node) (rate(node_cpu_seconds_total{mode="idle"}[2m]))'),
    ("Memory in use", "percentunit", "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes"),
    ("Network in", "Bps", 'sum by (node) (rate(node_network_receive_bytes_total{device!="lo"}[2m]))'),
    ("GPU in use", "percent", "avg by (node) (gpu_utilization_percent)"),
    ("GPU memory in use", "mbytes", "sum by (node) (gpu_memory_used_mib)"),
    ("GPU temperature", "celsius", "max by (node) (gpu_temperature_celsius)"),
    ("GPU power", "watt", "sum by (node) (gpu_power_watts)"),
]


def write_targets(cluster: Cluster, state_dir: Path, now: float) -> None:
    targets = [
        {"targets": [f"{node.address}:9100"], "labels": {"node": node.name, "nodeset": node.nodeset}}
        for node in status.read(cluster, state_dir, now).nodes
        if node.state == "up" and node.address
    ]
    path, text = state_dir / _TARGETS, json.dumps(targets) + "\n"
    if not path.exists() or path.read_text() != text:
        own_files.write(path, text)


def files(cluster: Cluster) -> dict[str, str]:
    """By path."""
    discovery = {"files": [f"{cluster.controller.state_dir}/{_TARGETS}"], "refresh_interval": "15s"}
    source = {
        "name": "Prometheus",
        "type": "prometheus",
        "url": "http://127.0.0.1:9090",
        "access": "proxy",
        "isDefault": True,
    }
    documents = {
        "prometheus.yml": {
            "global": {"scrape_interval": "15s"},
            "scrape_configs": [{"job_name": "nodes", "file_sd_configs": [discovery]}],
        },
        "grafana/datasources/tidegate.yaml": {"apiVersion": 1, "datasources": [source]},
        "grafana/dashboards/tidegate.yaml": {
            "apiVersion": 1,
            "providers": [{"name": "tidegate", "options": {"path": f"{_FOLDER}/dashboards"}}],
        },
    }
    panels = [
        {
            "title": title,
            "type": "timeseries",
            "gridPos": {"x": 12 * (number % 2), "y": 8 * (number // 2), "w": 12, "h": 8},
            "fieldConfig": {"defaults": {"unit": unit}},
            "targets": [
                {"refId": "A", "expr": query, "legendFormat": "{{node}}" if number else "{{nodeset}}"}
            ],
        }
        for number, (title, unit, query) in enumerate(_PANELS)
    ]
    dashboard = {
        "description": MARK,
        "uid": "tidegate-nodes",
        "title": f"{cluster.name}: nodes",
        "panels": panels,
    }
    texts = {name: f"{MARK}\n{yaml.safe_dump(document)}" for name, document in documents.items()}
    texts["dashboards/nodes.json"] = json.dumps(dashboard, indent=1) + "\n"
    texts["grafana.ini"] = f"""{MARK}
[paths]
data = {_DATA}
logs = {_DATA}/log
plugins = {_DATA}/plugins
provisioning = {_FOLDER}/grafana
[server]
http_addr = 127.0.0.1
[security]
admin_password = $__file{{{_DATA}/admin-password}}
[analytics]
reporting_enabled = false
check_for_updates = false
"""
    return {f"{_FOLDER}/{name}": text for name, text in texts.items()}
