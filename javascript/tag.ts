// The tag that sites paste. It asks for the page and for client.js side by side, so that both cost one round trip.

import type { Handover } from "./browser.ts";
import type { StartOptions } from "./client.d.ts";
import { journeyOf } from "./journey.ts";
import { ANSWER_MS, warn } from "./service.ts";

/** The site's own, in the line above this code. */
declare const options: StartOptions & { pool: string; timeout?: number };

const { pool, timeout = 350 } = options;
// A module runs after the first paint, so the slots are hidden, and shown again, by the page itself.
const veil = new CSSStyleSheet();
veil.replaceSync("[data-copy-slot],[data-copy-slot] *{visibility:hidden!important}");
document.adoptedStyleSheets.push(veil);
// From the first frame: nobody waits in a background tab, or while the site's own styles load.
requestAnimationFrame(() => setTimeout(unveil, timeout));

const journey = journeyOf(options);
const handover: Handover = { draw: journey.draw(pool, options, ANSWER_MS) };
let calls: object = journey.calls;
journey.view.slots[pool] = null;

function unveil() {
  veil.disabled = true;
  leave();
}

function leave() {
  if (veil.disabled && !handover.isAnswered) journey.keepOwnCopy(pool);
}

addEventListener("pagehide", leave);
Object(window).streamApp = (call: string, ...values: unknown[]) => {
  try {
    if (!(call in calls)) throw new Error("use link, outcome or consent");
    Object(calls)[call].apply(calls, values);
  } catch (error) {
    warn(`'${call}' failed. ${error}`);
  }
};
import(`${options.url.replace(/\/$/, "")}/client.js`)
  .then(({ start }) => (calls = start({ ...options, veil }, handover)))
  .catch((error) => {
    unveil();
    warn(error);
  });
