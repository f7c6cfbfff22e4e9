const js = require("@eslint/js");

module.exports = [
  js.configs.recommended,
  { languageOptions: { globals: { Buffer: "readonly", console: "readonly", process: "readonly" } } },
];
