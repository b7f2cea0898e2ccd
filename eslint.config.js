import js from "@eslint/js";
import globals from "globals";

// Names in profiles are users' text, so nothing may parse a string as markup.
const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  { ignores: ["target"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: { eqeqeq: "error", "no-restricted-properties": ["error", ...MARKUP] },
  },
  { files: ["profiler-daemon/tests/**", "xtask/**"], languageOptions: { globals: globals.node } },
];
