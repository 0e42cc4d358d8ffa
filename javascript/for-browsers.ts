// The service's /client.js: the package, without what only a server needs.

export { start } from "./browser.ts";
export { html } from "./marking.ts";
export { send } from "./service.ts";
