"""Threads, memory and the cluster."""
