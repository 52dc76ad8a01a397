// CommonJS, since only `require` looks in NODE_PATH: the packages are kept outside the checkout.

module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["*.js"], languageOptions: { globals: require("globals").browser } },
];
