"""An Operator SDK watches.yaml as an Operator."""
