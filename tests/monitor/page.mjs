// Uses the page as an operator would. `page.rs` starts the agents and gives the arguments.

import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [modules, executablePath, log, crowdedPort, lockedPort, lockedPid] = process.argv.slice(2);
const { chromium } = createRequire(`${modules}/`)("playwright-core");
const MARKUP = `<img src=x onerror="document.title='run'"><script>alert(1)</script> &amp;`;

const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP *.test 127.0.0.1"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(60_000);
const problems = [];
page.on("pageerror", (error) => problems.push(error.message));
page.on("dialog", (dialog) => problems.push(dialog.message()));
page.on("console", (message) => {
  if (/Content Security Policy|Trusted/.test(message.text())) problems.push(message.text());
});
page.on("request", (request) => {
  if (![crowdedPort, lockedPort].includes(new URL(request.url()).port)) {
    problems.push(`it loads ${request.url()}`);
  }
});

const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const press = (name) => page.getByRole("button", { name }).click();
const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

async function samplesNeedTheTokenAndAreShownAsText() {
  await page.goto(`http://127.0.0.1:${lockedPort}/`);
  await see("#verdict h2", "Idle");
  assert.equal(await page.locator(".node").count(), 3);
  await page.locator(".node", { hasText: "store" }).click();
  await press("Live events");
  await page.getByLabel("Token").fill("wrong");
  await press("Unlock");
  await see(".token", "That is not the agent’s token");
  await page.getByLabel("Token").fill("sesame");
  const watching = page.waitForResponse((answer) => answer.url().includes("/tap") && answer.ok());
  await press("Unlock");
  await watching;
  appendFileSync(log, `${MARKUP}\n`);
  assert.equal(await page.locator(".events .body").textContent(), MARKUP);
  assert.equal(await page.locator("#detail img, #detail script").count(), 0);
  await see("#verdict h2", "Data is flowing");

  await page.locator(".node", { hasText: "logs" }).click();
  await press("Overview");
  await see(".inputs", "in/a.log");
}

async function aStoppedAgentIsNoticed() {
  process.kill(Number(lockedPid));
  await see("#verdict h2", "The agent does not answer");
}

async function theStuckFlowStandsOutAmongFifty() {
  await page.goto(`http://localhost:${crowdedPort}/`);
  await see("#verdict h2", "A flow is stuck");
  await see(".finding", "Sink <u>down</u> cannot deliver");
  await see(".finding .cause", "Connection refused");
  assert.deepEqual(await page.locator(".node.stuck .name").allTextContents(), ["<u>down</u>"]);
  await press("Settings");
  await see(".settings", "http://user:********@127.0.0.1");

  const boxes = await page
    .locator(".node")
    .evaluateAll((nodes) => nodes.map((node) => node.getBoundingClientRect().toJSON()));
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  assert.equal(boxes.length, 50);
  assert.equal(await page.locator(".edge").count(), 37);
  assert.ok(boxes.every((one) => boxes.every((other) => one === other || !meet(one, other))));
}

async function theThemeFollowsTheSystemUntilOneIsChosen() {
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press("light and dark");
  assert.equal(await background(), light);
}

async function anotherSiteReadsNothing() {
  await page.goto(`http://rebound.test:${crowdedPort}/`);
  await see("#verdict h2", "Locked");
  const path = "/api/settings?component=sink:store";
  assert.equal(await page.evaluate(async (path) => (await fetch(path)).status, path), 403);

  // Unlike the agent's own page, this one has no policy that would stop the request.
  const server = createServer((_, answer) => answer.end("another site")).unref();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const site = await browser.newPage();
  await site.goto(`http://localhost:${server.address().port}/`);
  const read = (url) => fetch(url).then((answer) => answer.text(), String);
  assert.match(await site.evaluate(read, `http://localhost:${crowdedPort}${path}`), /TypeError/);
}

try {
  await samplesNeedTheTokenAndAreShownAsText();
  await aStoppedAgentIsNoticed();
  await theStuckFlowStandsOutAmongFifty();
  await theThemeFollowsTheSystemUntilOneIsChosen();
  await anotherSiteReadsNothing();
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
