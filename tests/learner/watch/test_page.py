"""The page in headless Chromium. With COPLAY_SCREENSHOTS=DIR, the tests leave pictures there."""

import json
import os
import shutil
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from coplay_learner.store.folder import RunFolder
from support import Server, fetch, train

pytestmark = pytest.mark.programs
expect.set_options(timeout=90_000)

SHORT = {"steps": 512, "env.num_envs": 8, "eval": {"every": 128, "episodes": 4}}
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 740}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks its own policy, or asks another host."""
    page, faults = browser.new_page(viewport=LAPTOP), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    own = ("http://127.0.0.1:", "data:", "file:")
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    yield page
    page.close()
    assert not faults


def shows_episode(page, number):
    expect(page.locator("#notes")).to_contain_text(f"Episode {number} of")


def go_to(page, step):
    page.locator("#scrub").fill(str(step))
    page.locator("#scrub").dispatch_event("input")
    expect(page.locator("#position")).to_contain_text(f"step {step} of")


def fits_both_screens(page, name):
    for size in (PHONE, LAPTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        if folder := os.environ.get("COPLAY_SCREENSHOTS"):
            page.locator("#game").evaluate(
                "game => scrollTo(0, game.offsetTop - 60 * (innerWidth > 820))"
            )
            page.screenshot(path=Path(folder, f"{name}-{size['width']}.png"))


def click_on(page, name):
    """Clicks where the picture has that figure, by the numbers that the environment gave."""
    figure = page.evaluate("name => figuresNow().find(each => each.name === name)", name)
    page.locator("#frame").evaluate("image => image.decode()")
    box = page.locator("#frame").bounding_box()
    side = min(box["width"], box["height"])
    page.mouse.click(
        box["x"] + box["width"] / 2 + side * (figure["x"] - 0.5),
        box["y"] + box["height"] / 2 + side * (figure["y"] - 0.5),
    )


def marks(page, kind, name):
    expect(page.locator(f"#marks .{kind}")).to_have_attribute("data-name", name)


def test_the_picture_and_the_numbers_of_a_crowd_are_linked_in_a_saved_file(
    page, server, command, tmp_path
):
    flags = ["--set=env.name=battle-terran_20_vs_20", "--episodes=1", f"--server={server.address}"]
    assert command("watch", "pretrained:battles", "--out=a.html", *flags)[0] == 0
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator("#summary")).to_contain_text("Here it plays battle-terran_20_vs_20")
    expect(page.locator("#curve-title")).to_contain_text("on a mixture of")
    go_to(page, 14)
    living = page.evaluate(
        "figuresNow().slice(0, 20).filter(each => each.radius).map(each => each.name)"
    )
    assert len(living) > 10
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        for name in living:
            click_on(page, name)
            expect(page.locator("#agents [aria-pressed=true]")).to_have_text(name)
            marks(page, "selected", name)
    expect(page.locator("#marks .sight")).to_have_count(1)
    row = page.locator("#observation tr[data-figure]").first
    row.dispatch_event("pointerenter")
    marks(page, "pointed", row.locator("th").inner_text())
    page.locator("#actions").scroll_into_view_if_needed()
    expect(page.locator("#frame")).to_be_in_viewport(ratio=1)
    fits_both_screens(page, "crowd")


def test_a_mixture_offers_its_tasks_and_the_address_keeps_the_view(
    page, watch, server, client, tmp_path
):
    tasks = [{"name": "three"}, {"name": "four", "env.name": "pursuit-4v2"}]
    train(client, tmp_path / "first", "pursuit-ppo", SHORT | {"tasks": tasks})
    address, process = watch(tmp_path / "first", "--server", server.address)
    page.route("**/episode?*", lambda route: route.abort(), times=1)
    page.goto(address)
    shows_episode(page, 1)
    page.select_option("#task", "four")
    expect(page.locator("#agents button")).to_have_count(4)
    page.click("#next-episode")
    shows_episode(page, 2)
    go_to(page, 3)
    click_on(page, "predator_3")
    expect(page.locator("#marks .gesture")).to_have_count(1)
    page.select_option("#checkpoint", "128")
    expect(page.locator("#notes")).to_contain_text("from step 128")
    page.reload()
    expect(page.locator("#notes")).to_contain_text("Episode 2 of the policy from step 128, on four")
    expect(page.locator("#position")).to_contain_text("step 3 of")
    marks(page, "selected", "predator_3")

    page.select_option("#speed", "1")
    page.click("#forward")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Pause")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")

    # A search for a win has passed over many episodes, and one for a loss must not.
    refusal = {"status": 404, "json": {"error": "no win", "following": 500}}
    page.route("**/episode?*wanted=win*", lambda route: route.fulfill(**refusal))
    page.click("#next-good")
    expect(page.locator("#message")).to_contain_text("no win")
    page.click("#next-bad")
    shows_episode(page, 3)

    train(client, tmp_path / "second", "public-goods-grouped", SHORT)
    process.kill()
    process.wait()
    watch(tmp_path / "second", "--server", server.address, f"--port={urlsplit(address).port}")
    expect(page.locator("h1")).to_have_text("second")
    expect(page.locator("#notes")).to_contain_text(
        "Episode 1 of the policy from step 512, on public-goods"
    )


def test_a_battle_can_be_paused_stepped_scrubbed_and_questioned(
    page, watch, server, client, tmp_path
):
    train(client, tmp_path, "battle-ppo", SHORT | {"env.name": "battle-2s3z"})
    page.goto(watch(tmp_path, "--server", server.address)[0])
    shows_episode(page, 1)
    go_to(page, 12)
    expect(page.locator("#play")).to_have_text("Play")
    frame = page.locator("#frame").get_attribute("src")
    page.click("#forward")
    assert page.locator("#frame").get_attribute("src") != frame
    page.keyboard.press("ArrowLeft")
    assert page.locator("#frame").get_attribute("src") == frame

    click_on(page, "zealot_2")
    expect(page.locator("#selected-name")).to_contain_text("zealot_2: ")
    page.get_by_role("button", name="zealot_1").click()
    marks(page, "selected", "zealot_1")
    page.locator("#observation tr", has_text="enemy_stalker_1").locator("th").hover()
    marks(page, "pointed", "enemy_stalker_1")
    expect(page.locator("#observation")).to_contain_text("Observation: enemies")
    expect(page.locator("#actions")).to_contain_text("probability")
    expect(page.locator("#actions .chosen")).to_have_count(1)
    expect(page.locator("#rewards")).to_contain_text("so far")
    expect(page.locator("#curve .dot")).to_have_count(5)
    fits_both_screens(page, "battle")

    page.select_option("#speed", "60")
    page.click("#play")
    expect(page.locator("#actions")).to_have_text("The episode is over.")
    page.click("#next-bad")
    shows_episode(page, 2)
    expect(page.locator("#results")).to_contain_text("won 0")
    page.select_option("#checkpoint", "128")
    expect(page.locator("#notes")).to_contain_text("from step 128")


@pytest.mark.parametrize(
    ("preset", "changes", "expected"),
    [
        ("pursuit-ppo", {}, "Continuous action"),
        ("public-goods-grouped", {"env.options.rounds": 5}, "pay"),
        ("", {"env.name": "lamp", "env.options.with_clock": True}, "action 3"),
    ],
)
def test_other_games_are_shown(
    page, watch, kinds_server, kinds_client, tmp_path, preset, changes, expected
):
    train(kinds_client, tmp_path, preset, SHORT | changes)
    page.goto(watch(tmp_path, "--server", kinds_server.address)[0])
    shows_episode(page, 1)
    go_to(page, 1)
    assert page.locator("#frame").evaluate("image => image.decode().then(() => image.naturalWidth)")
    expect(page.locator("#actions")).to_contain_text(expected)
    expect(page.locator("#observation img")).to_have_count(0 if preset else 1)
    fits_both_screens(page, preset or "hosted")


def test_a_saved_page_stands_alone_and_keeps_text_as_text(
    page, kinds_server, kinds_client, tmp_path, command
):
    run = tmp_path / MARKUP
    train(kinds_client, run, "", SHORT | {"env.name": "crew"})
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write(f'{{"steps": 513, "eval/</script>{MARKUP}": 1}}\n')
    assert command("watch", run, "--out", "a.html", "--server", kinds_server.address)[0] == 0
    assert str(tmp_path) not in (tmp_path / "a.html").read_text()
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#metric")).to_contain_text(f"eval/</script>{MARKUP}")
    expect(page.locator("#no-frame")).to_contain_text("crew cannot draw itself")
    page.click("#next-episode")
    shows_episode(page, 2)


def test_the_page_says_what_is_missing(page, watch, client, tmp_path):
    train(client, tmp_path / "whole", "pursuit-ppo", SHORT)
    (run := tmp_path / "run").mkdir()
    shutil.copy(tmp_path / "whole/config.toml", run)
    with Server() as server:
        address, process = watch(run, "--server", server.address, "--timeout=3")
        page.goto(address)
        expect(page.locator("#message")).to_contain_text("no checkpoint yet")
        shutil.copytree(tmp_path / "whole/policies", tmp_path / "policies").rename(run / "policies")
        shows_episode(page, 1)

        server.kill()
        page.click("#next-episode")
        expect(page.locator("#message")).to_contain_text(server.address)
        server.restart()
        page.click("#next-episode")
        shows_episode(page, 2)
    process.kill()
    expect(page.locator("#message")).to_contain_text("`coplay watch` has stopped")


def test_watching_a_live_run_does_not_change_its_weights(watch, server, client, tmp_path):
    changes = SHORT | {"steps": 12_000, "eval.every": 1000}
    run = tmp_path / "watched"
    train(client, run, "pursuit-ppo", changes | {"steps": 8})
    address, _ = watch(run, "--server", server.address)
    trainer = threading.Thread(
        target=train, args=(client, run, "pursuit-ppo", changes), kwargs={"resume": True}
    )
    trainer.start()
    seen = set()
    while trainer.is_alive():
        seen.add(json.loads(fetch(f"{address}episode"))["checkpoint"])
    assert len(seen) > 2
    train(client, tmp_path / "alone", "pursuit-ppo", changes)
    watched, alone = (RunFolder(each).policies.entries()[-1] for each in (run, tmp_path / "alone"))
    assert (watched.steps, watched.weights_digest) == (alone.steps, alone.weights_digest)
