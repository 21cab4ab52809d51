"""The programs that run in RUN steps. Host code never imports them: it ships them as text."""
