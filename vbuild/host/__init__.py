"""What vbuild keeps and guards on the machine that it runs on."""
