"""Try a case over plain HTTP, with a client of the console."""

from driving import wait_for


def send(client, kind, content, site=""):
    headers = {"X-CSRF-Token": client.token}
    return client.post(
        "/try", params={"kind": kind, "site": site}, content=content, headers=headers
    )


def outcome(client, sent):
    assert sent.status_code == 202, sent.text
    return wait_for(lambda: 'id="outcome"' in (html := client.get(sent.text).text) and html)
