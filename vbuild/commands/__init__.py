"""The work of each command other than `build` and `render`. The core never imports it."""
