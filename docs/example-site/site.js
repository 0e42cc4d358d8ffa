const SERVICE = "http://127.0.0.1:6066";
const KEY = ""; // The write key, once the service has keys. It may be public.

const element = (id) => document.getElementById(id);
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const visitor = (localStorage.visitor ??= newId());

// A beacon is delivered even if the visitor leaves the page at once.
const log = (event) =>
  navigator.sendBeacon(
    `${SERVICE}/events?${new URLSearchParams({ key: KEY })}`,
    JSON.stringify({ id: newId(), time: Date.now(), user_agent: navigator.userAgent, ...event }),
  );

// 1. Draw a page, show it, and log the impression.
async function showPage() {
  const device = matchMedia("(max-width: 600px)").matches ? "mobile" : "desktop";
  const query = new URLSearchParams({ key: KEY, visitor, device });
  const response = await fetch(`${SERVICE}/pools/landing/draw?${query}`, { signal: AbortSignal.timeout(2000) });
  const page = await response.json();
  if (!response.ok) throw new Error(page.error);
  for (const [slot, [line]] of Object.entries(page.slots)) element(slot).textContent = page.text[line];
  // Timed by the same clock as the outcomes, or a slow one would put them before their window.
  log({ ...page.impression, time: Date.now() });
}

// 2. At sign-up, link the visitor to the new user. A real site gets the user's id from its own server.
element("button").onclick = () => {
  log({ type: "link", visitor, user: (localStorage.user ??= newId()) });
  element("button").hidden = true;
  element("save").hidden = false;
};

// 3. Log use of the product, on this device or any other.
element("save").onclick = () => {
  log({ type: "outcome", user: localStorage.user, name: "report_saved" });
  element("status").textContent = "Saved.";
};

showPage().catch(console.warn);
