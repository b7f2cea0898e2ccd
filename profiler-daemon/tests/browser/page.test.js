// Run by tests/kernel/views.rs, beside a daemon whose history has `split` and then, in a later step
// of the timeline, a program with hostile names.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const PROCESS = '<b id="evil">';
const FUNCTION = "</script><img src=x onerror=alert(1)>";
const ROW_HEIGHT = 19;

const server = spawn("inflight", ["ui"], { stdio: ["ignore", "pipe", "inherit"] });
const home = String(await once(server.stdout, "data")).trim();
const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close().finally(() => server.kill()));

/** Fails on any script error, dialog, foreign request or markup made from a name. */
function visit(name, address, steps, options = {}) {
  test(name, async () => {
    const page = await browser.newPage({ viewport: { width: 1300, height: 800 }, ...options });
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("console", (it) => it.text().includes("Content Security") && faults.push(it.text()));
    page.on("request", (it) => it.url().startsWith(address.split("?")[0]) || faults.push(it.url()));
    await page.goto(address);
    await steps(page);
    assert.equal(await page.locator("#evil, img").count(), 0);
    assert.deepEqual(faults, []);
    await page.close();
  });
}

async function settled(page) {
  await page.waitForSelector("#view[aria-busy=false]");
}

function field(page, name) {
  return new URL(page.url()).searchParams.get(name);
}

/** Points at a frame, and gives what the page says of it. */
async function point(page, share, depth) {
  const box = await page.locator("canvas").boundingBox();
  await page.mouse.move(box.x + share * box.width, box.y + (depth + 0.5) * ROW_HEIGHT);
  return page.locator(".tip").innerText();
}

async function click(page) {
  await page.mouse.down();
  await page.mouse.up();
}

/** Drags inside the bar of the timeline that a process has. */
async function dragOver(page, process) {
  const swatch = await page.locator("#legend button", { hasText: process }).getAttribute("class");
  const box = await page.locator(`#timeline path.${swatch.split(" ")[1]}`).boundingBox();
  await page.mouse.move(box.x + 2, box.y + 1);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width - 2, box.y + 1);
  await page.mouse.up();
  await settled(page);
}

async function names(page) {
  await settled(page);
  return page.locator("#view td:last-child").allInnerTexts();
}

test("nothing is served without the token", async () => {
  const { origin, pathname } = new URL(home);
  for (const path of ["/", "/api/top", `${pathname.slice(0, -2)}/api/top`, "/x/app.js"]) {
    assert.equal((await fetch(origin + path)).status, 403);
  }
  assert.match(home, /^http:\/\/127\.0\.0\.1:\d+\/[0-9a-f]{32}\/$/);
});

visit("a drag leads to the guilty function and its callers", `${home}?from=5m`, async (page) => {
  await settled(page);
  await dragOver(page, PROCESS);
  await page.getByRole("button", { name: "Top" }).click();
  const top = await names(page);
  assert.equal(top[0], FUNCTION);
  assert.ok(!top.includes("seventy"));
  await page.getByRole("link", { name: FUNCTION }).click();
  await page.reload();
  assert.equal((await names(page))[0], "main");
  assert.equal(await page.locator("h2").innerText(), FUNCTION);
  await page.goBack();
  assert.deepEqual((await names(page))[0], FUNCTION);
});

visit("the flame graph zooms and searches, under a filter", `${home}?from=5m`, async (page) => {
  await page.locator("#legend button", { hasText: "split" }).click();
  await settled(page);
  assert.equal(field(page, "label"), "process=split");
  assert.match(await point(page, 0.3, 6), /^seventy\s+total\s+(6[5-9]|7[0-5])\./);
  await page.fill("#find", "TWENTY");
  await page.getByText(/^(1[5-9]|2[0-5])\.\d% of samples have a match/).waitFor();
  assert.match(await point(page, 0.9, 6), /^twenty/);
  await click(page);
  await page.reload();
  await settled(page);
  assert.match(await point(page, 0.01, 6), /^twenty/);
  await page.keyboard.press("Escape");
  await settled(page);
  assert.match(await point(page, 0.3, 6), /^seventy/);

  await page.getByText("Download").click();
  const download = page.waitForEvent("download");
  await page.getByText("Folded stacks").click();
  const folded = readFileSync(await (await download).path(), "utf8");
  assert.ok(folded.includes(";main;seventy;work ") && !folded.includes("evil"));

  await page.fill("#filter", "proces=x");
  await page.keyboard.press("Enter");
  await page.getByText('there is no label "proces"').waitFor();
});

visit("compare mode ranks what grew first", `${home}?from=5m&tab=top`, async (page) => {
  await settled(page);
  await dragOver(page, PROCESS);
  await page.getByRole("button", { name: "Compare" }).click();
  await page.getByRole("button", { name: "Baseline" }).click();
  await settled(page);
  await dragOver(page, "split");
  assert.equal((await names(page))[0], FUNCTION);
  assert.equal(await page.locator("tr.less td:last-child").last().innerText(), "work");
  await page.getByRole("button", { name: "Flame graph" }).click();
  await settled(page);
  assert.match(await point(page, 0.02, 1), /^<b id="evil">\s+before\s+0\.0 ms\/s.*change\s+\+/s);
});

visit("a marker is on the timeline, as text", `${home}?from=5m`, async (page) => {
  await page.locator("#timeline text.marker", { hasText: "<img src=x> deploy" }).waitFor();
});

visit("the heat map of a capture shows what runs within each second", home, async (page) => {
  const program = spawn(process.env.EVENTS, ["halves"]);
  after(() => program.kill());
  await page.selectOption("#capture-for", "3s");
  await page.click("#capture");
  await page.getByRole("button", { name: "Back to history" }).waitFor();
  await page.fill("#filter", "process=events");
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Top" }).click();
  await settled(page);
  for (const [from, to, expected] of [
    [55, 70, "first_half"],
    [80, 95, "second_half"],
  ]) {
    for (const cell of [from, to]) {
      const { x, y } = await page.locator("#heat-map rect").nth(cell).boundingBox();
      await page.mouse.move(x + 5, y + 2);
      await page.mouse[cell === from ? "down" : "up"]();
    }
    assert.deepEqual(
      (await names(page)).filter((it) => it.endsWith("_half")),
      [expected],
    );
  }
});

for (const [colorScheme, other] of [
  ["light", "dark"],
  ["dark", "light"],
]) {
  const steps = async (page) => {
    const shade = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const isDark = async () => Number((await shade()).match(/\d+/)[0]) < 128;
    assert.equal(await isDark(), colorScheme === "dark");
    await page.click("#theme");
    assert.deepEqual([await isDark(), field(page, "theme")], [other === "dark", other]);
  };
  visit(`the page follows a ${colorScheme} system, and switches`, home, steps, { colorScheme });
}

visit("a saved flame graph needs no other file", pathToFileURL("saved.html").href, async (page) => {
  assert.ok((await point(page, 0.02, 1)).startsWith(PROCESS));
  await click(page);
  await page.getByRole("button", { name: "Reset zoom" }).waitFor();
  assert.ok((await point(page, 0.9, 6)).startsWith(FUNCTION));
  await page.fill("#find", "<img");
  await page.getByText(/^[1-9]\d\.\d% of samples have a match/).waitFor();
});
