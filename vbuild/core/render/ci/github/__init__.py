"""Renders the GitHub Actions workflow."""

from vbuild.core.render.ci.github.workflow import github_matrix, render_workflow, workflow_warnings

__all__ = ["github_matrix", "render_workflow", "workflow_warnings"]
