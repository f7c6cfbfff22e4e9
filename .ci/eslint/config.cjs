const js = require("@eslint/js");

const inBrowser = [
  "AbortSignal",
  "HTMLCanvasElement",
  "URL",
  "addEventListener",
  "devicePixelRatio",
  "document",
  "fetch",
  "getComputedStyle",
  "matchMedia",
  "performance",
  "setTimeout",
];

module.exports = [
  js.configs.recommended,
  { languageOptions: { globals: { Buffer: "readonly", console: "readonly", process: "readonly" } } },
  {
    files: ["src/monitor/page/assets/*.js"],
    languageOptions: { globals: Object.fromEntries(inBrowser.map((name) => [name, "readonly"])) },
    rules: { "no-unused-vars": ["error", { ignoreRestSiblings: true }] },
  },
];
