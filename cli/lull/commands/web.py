"""lull web"""

import json
from urllib.parse import urlencode

import click

from lull.client.agent_folder import AgentFolder
from lull.client.session import open_session
from lull.commands.common import json_option, pool_option, print_json, seconds_in
from lull_events.model import keys
from lull_events.model.access import LONGEST_PASS_S
from lull_formats.errors import LullError


@click.command()
@click.option("--act", is_flag=True, help="The link may also change your jobs, and show output.")
@click.option("--for", "lasts", metavar="DURATION", help="How long it may do that. Default: 30m.")
@json_option
@pool_option
def web(act: bool, lasts: str | None, as_json: bool) -> None:
    """Print a link that signs you in to the status page.

    Whoever has the link can read what you can, but cannot run or change jobs, or see their output.
    With --act they can for a short time, so share no such link. To show the utilisation to
    anybody, set PUBLIC_UTILISATION = True in the pool's config file.
    """
    if lasts is not None and not act:
        raise click.UsageError("--for goes with --act. Other links last until you sign out.")
    if (for_s := seconds_in(lasts := "30m" if lasts is None else lasts)) > LONGEST_PASS_S:
        raise click.UsageError(f"A link can act for {LONGEST_PASS_S // 3600} hours at most.")
    session = open_session()
    links = json.loads(session.get("/api/links", {"act_s": for_s} if act else {}))
    address = session.read(lambda connection: connection.call("GET", keys.WEB_URL)).decode()
    url = f"{address}/?{urlencode({'ticket': links['ticket']}, safe=':')}"
    if act:
        if not links.get("pass"):
            raise LullError("the pool's server is too old for this. Ask for an upgrade.")
        url += f"#act={links['pass']}"
        if session.token.authority and (agent := AgentFolder(session.token.pool)).known_domain():
            agent.want_for_pages(for_s)
            session.resume_agent()
    public_url = f"{address}/public" if links["public"] else None
    if as_json:
        return print_json({"pool": session.token.pool, "url": url, "public_url": public_url})
    print(url)
    if act:
        session.notify(f"for {lasts}, this link can change your jobs and show their output.")
    if public_url:
        session.notify(f"anybody can see the utilisation at {public_url}")
