"""The Helm driver, which reconciles an object by deploying a chart."""
