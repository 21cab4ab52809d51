"""CI pipelines. They name targets, so no image or version stands twice."""
