"""Lull's Grafana boards as code, and the way to put them into a Grafana."""
