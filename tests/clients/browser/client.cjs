// Serves a page with the official JavaScript client, and runs the checks of page.cjs from it against
// the server at the URL given. Prints what was negotiated, and the name of each check that passes.

const http = require("node:http");
const { once } = require("node:events");
const esbuild = require("esbuild");
const { withPage } = require("./chromium.cjs");

async function main(url) {
  const { outputFiles } = await esbuild.build({
    entryPoints: [require.resolve("./page.cjs")],
    nodePaths: [process.env.NODE_PATH],
    bundle: true,
    globalName: "tests",
    write: false,
  });
  const site = http.createServer((request, response) => {
    const isScript = request.url === "/tests.js";
    response.setHeader("Content-Type", isScript ? "text/javascript" : "text/html");
    // The page never sees the token: the browser alone shows it to the server.
    response.setHeader("Set-Cookie", "pass=s3cret; HttpOnly");
    response.end(isScript ? outputFiles[0].text : '<script src="/tests.js"></script>');
  });
  await once(site.listen(0, "127.0.0.1"), "listening");
  try {
    const run = (page) => page.evaluate((url) => globalThis.tests.run(url), url);
    const lines = await withPage(`http://127.0.0.1:${site.address().port}/`, run);
    console.log(lines.join("\n"));
  } finally {
    site.close();
  }
}

main(process.argv[2]).catch((error) => {
  console.error(error);
  process.exit(1);
});
