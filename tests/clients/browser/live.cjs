// Opens the live page at the URL given, publishes to the client port given, works the page's
// controls, and prints what it showed as JSON.

/* global clearInterval, document, getComputedStyle, setInterval */

const net = require("node:net");
const { withPage } = require("./chromium.cjs");

function talk(port) {
  const socket = net.connect(port, "127.0.0.1").resume();
  socket.write('CONNECT {"name":"talker","verbose":false}\r\n');
  const timer = setInterval(() => socket.write("PUB <svg/onload=alert(3)> 0\r\n\r\n"), 50);
  return () => {
    clearInterval(timer);
    socket.destroy();
  };
}

// In the page. It gives nothing until the talker's rate is in the table, and drawn in the chart.
function read() {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const cells = (row) => all("td", row).map((cell) => (cell.firstElementChild ?? cell).textContent);
  const tables = all("tbody").map((body) => all("tr", body).map(cells));
  const canvas = document.querySelector("canvas");
  if (!canvas || !(parseFloat(tables[0][0]?.[1]) > 0)) return null;

  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  // The scale is grey, and the series are not.
  const isColoured = (_, at) => at % 4 === 0 && data[at + 3] > 50 && Math.abs(data[at] - data[at + 2]) > 80;
  if (!data.some(isColoured)) return null;
  return {
    heading: document.querySelector("h1").textContent,
    tables,
    warnings: document.querySelector("#warnings").innerText,
    subjects: all(".subjects span").map((it) => it.textContent),
    cores: all(".core").length,
    links: all("nav a").map((it) => it.href),
    foreign_elements: all("main img, main script, svg, marquee, h1 *, td b").length,
  };
}

// In the page.
function refusesMarkup() {
  try {
    document.createElement("p").innerHTML = "<b></b>";
    return false;
  } catch {
    return true;
  }
}

// Playwright's own waiting evaluates a string in the page, which the page's policy forbids.
async function until(page, look) {
  for (const end = Date.now() + 60_000; Date.now() < end; await page.waitForTimeout(100)) {
    const seen = await page.evaluate(look);
    if (seen) return seen;
  }
  throw new Error(`gave up on a page that says:\n${await page.innerText("body")}`);
}

async function work(page, url) {
  const complaints = [];
  page.on("dialog", (dialog) => complaints.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (message) => /policy|trusted/i.test(message.text()) && complaints.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || complaints.push(request.url()));
  page.on("response", (response) => response.status() === 404 && complaints.push(response.url()));
  await page.goto(url);
  const seen = await until(page, read);

  const status = (text) => page.locator("#status", { hasText: text }).waitFor();
  await page.getByRole("button", { name: "5 min" }).click();
  await page.getByRole("button", { name: "Pause" }).click();
  await status(/^Paused at /);
  await page.getByRole("button", { name: "Pause" }).click();
  await page.locator("canvas").first().hover();
  await status(/^At /);
  await page.locator("h1").hover();

  await page.route("**/frame", (route) => route.abort());
  await status(/^No answer since /);
  await page.unroute("**/frame");
  await status(/^Live$/);

  const backgrounds = [];
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    backgrounds.push(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
  }
  // A copy, since the policy complains of the next step.
  const result = { ...seen, backgrounds, complaints: [...complaints] };
  return { ...result, markup_is_refused: await page.evaluate(refusesMarkup) };
}

async function main(url, port) {
  const stop = talk(Number(port));
  try {
    console.log(JSON.stringify(await withPage("about:blank", (page) => work(page, url))));
  } finally {
    stop();
  }
}

main(process.argv[2], process.argv[3]).catch((error) => {
  console.error(error);
  process.exit(1);
});
