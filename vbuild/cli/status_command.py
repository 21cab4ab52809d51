import click

from vbuild.cli import common


@click.command("status")
@common.json_option
@common.debug_option
def command(as_json: bool) -> None:
    """Show the running and the waiting builds on this host.

    \b
    Example:
      vbuild status
    """
    import time

    from vbuild.core.host.claims import live_claims
    from vbuild.core.report.words import duration, printable, table

    # The holders by process, and then the waiters in the order of their arrival.
    claims = sorted(live_claims(), key=lambda claim: (claim.waiting, claim.waiting or claim.pid))
    if as_json:
        common.print_json(locks=[claim.as_json() for claim in claims])
    elif claims:
        rows = [
            (
                str(claim.pid),
                *map(printable, (claim.user, claim.folder, claim.target or "-")),
                duration(time.time() - claim.since),
                printable(f"{'waits for' if claim.waiting else 'holds'} {claim.lock}"),
            )
            for claim in claims
        ]
        click.echo(table(("process", "user", "folder", "target", "for", "lock"), *rows))
    else:
        common.tell("No build is running or waiting on this host.")
