// Drives a page in headless Chromium. CommonJS, since only `require` heeds NODE_PATH.

const fs = require("node:fs");
const path = require("node:path");
const { chromium } = require("playwright-core");

// Playwright's own flags already keep it from updating or syncing. It may look up no name either.
const args = [
  "--disable-gpu",
  "--disable-quic",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

function executable() {
  const candidates = process.env.PATH.split(path.delimiter).map((it) => path.join(it, "chromium"));
  const found = candidates.find((it) => fs.existsSync(it));
  if (!found) throw new Error("chromium is not on PATH");
  return found;
}

// Opens `url`, and returns what `work` makes of the page. An error that the page's own scripts
// leave uncaught is a failure.
async function withPage(url, work) {
  const browser = await chromium.launch({ executablePath: executable(), args, timeout: 120_000 });
  // A script in the page may wait for ever. Closing the browser fails whatever awaits it.
  globalThis.setTimeout(() => browser.close(), 180_000).unref();
  try {
    const page = await browser.newPage();
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    page.setDefaultTimeout(60_000);
    await page.goto(url);
    const result = await work(page);
    if (errors.length > 0) throw errors[0];
    return result;
  } finally {
    await browser.close();
  }
}

module.exports = { withPage };
