export { start } from "./browser.ts";
export { follow } from "./following.ts";
export { send } from "./service.ts";
