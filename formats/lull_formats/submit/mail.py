"""The submit commands that say who gets a job's mail, and what is in it."""

from lull_formats import mail
from lull_formats.classad import quote
from lull_formats.submit.commands import Commands, Rule, plain


def _addresses(text: str) -> str:
    text = text.removeprefix('"').removesuffix('"') if text.endswith('"') else text
    mail.addresses_in(text)
    return quote(text)


def _notify_user(job: Commands) -> dict[str, str]:
    if not (addresses := job.get("notify_user", _addresses, "")):
        return {}
    if not job.definition("notification"):
        job.warn("notify_user", "no mail is sent without a line such as notification = error.")
    return {"NotifyUser": addresses}


def _names(text: str) -> str:
    return quote(",".join(text.strip('"').replace(",", " ").split()))


MAIL_RULES: dict[str, Rule] = {
    "notify_user": _notify_user,
    "email_attributes": plain("email_attributes", "EmailAttributes", _names),
}
