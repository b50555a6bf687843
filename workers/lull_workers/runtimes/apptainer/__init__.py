"""Runs jobs in containers, with Apptainer."""
