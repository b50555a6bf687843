"""Using the pages' buttons, and sending what they send."""

from playwright.sync_api import expect

_POST = """async ([path, pass]) => {
    const response = await fetch(path, {method: "POST", headers: pass ? {"Lull-Pass": pass} : {}});
    return [response.status, await response.text()];
}"""


def pass_in(link):
    return link.partition("#act=")[2]


def post(page, path, the_pass=None):
    """The status and the text. The request has the page's origin and its cookies."""
    return tuple(page.evaluate(_POST, [path, the_pass]))


def button(page, name):
    return page.get_by_role("group", name="Actions").get_by_role("button", name=name, exact=True)


def confirm(page, name, memory=None):
    button(page, name).click()
    if memory is not None:
        page.get_by_label("Memory for each job").fill(memory)
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def expect_result(page, text):
    expect(page.locator("#outcome [aria-live]")).to_contain_text(text)


def expect_refusal(page, text):
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(text)


def stream(page, title):
    return page.get_by_role("region", name=f"{title} text", exact=True)
