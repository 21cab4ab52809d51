"""From a manifest to a published wheel, on the host. Start at jobs/build_target.py."""
