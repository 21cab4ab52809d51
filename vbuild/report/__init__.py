"""What a person, or a script, is told about a build."""
