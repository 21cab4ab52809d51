"""`vbuild build`. run_build.py starts the jobs, and build_target.py is what each of them does."""
