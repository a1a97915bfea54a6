"""What the pages say, read with no browser."""

import re

import httpx

from tests.live import free_port

CONFIG = """
gpus.isolate = false
teams.science = {}
teams.vision = { parent = "science", members = ["ana"] }
"""


def test_the_pages_say_only_what_is_true_and_the_viewers_to_see(site):
    listen = f"127.0.0.1:{free_port()}"
    client = site.serve("machine,cpu,gpu\nbox,4,1\n", f'listen = "{listen}"{CONFIG}').client
    client.wait(client.submit(["true"], array="0-1"))
    client.wait_for_start(client.submit(["sleep", "600"], gpu=0.5, user="ana", name="half"))
    hours = re.compile(r'"number wide">\d+\.\d<')
    with site.http() as http:
        assert "half" in http.get("/jobs?team=science").text
        assert ", ran " not in http.get("/jobs?state=ended").text
        assert "has joined" not in http.get("/?page=2").text
        assert "50% free" in http.get("/").text
        client.drain("box")
        assert "50% free" not in http.get("/").text
        assert hours.search(http.get("/teams").text)
    token = client.create_token("wall", read_only=True).secret
    page = httpx.get(f"http://{listen}/teams", auth=("", token), trust_env=False).text
    assert "vision" in page
    assert not hours.search(page)
