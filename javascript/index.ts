export { start } from "./browser.ts";
export { follow } from "./following.ts";
export { html } from "./marking.ts";
export { send } from "./service.ts";
