import js from "@eslint/js";
import globals from "globals";

const markupSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      "eqeqeq": "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "no-var": "error",
      "prefer-const": "error",
      // The browser has globals by these names, so a missing import or variable would pass unnoticed.
      "no-restricted-globals": ["error", "name", "event", "status", "find", "open", "close", "length"],
      "no-restricted-syntax": ["error", {
        selector: `Identifier[name=/^(${markupSinks.join("|")})$/]`,
        message: "Build elements with el() from dom.js, so that text stays text.",
      }],
    },
  },
  { files: ["**/*.mjs"], languageOptions: { globals: globals.node } },
];
