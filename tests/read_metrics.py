"""Reads metrics with Prometheus's parser, and prints each sample's value by its name and labels."""

import json
import sys

from prometheus_client.parser import text_string_to_metric_families

if __name__ == "__main__":
    samples = {}
    for family in text_string_to_metric_families(sys.stdin.read()):
        assert family.type != "unknown" and family.documentation, family
        for sample in family.samples:
            labels = (f"{key}={value}" for key, value in sample.labels.items())
            samples[" ".join([sample.name, *labels])] = sample.value
    print(json.dumps(samples))
