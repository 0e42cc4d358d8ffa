// Requests to the service. None has a header that would cost a browser a preflight.

import type { NativeEvent, Service } from "./client.d.ts";
import { newId } from "./visitors.ts";

export const ANSWER_MS = 10_000;
export const FIRST_PAUSE_MS = 1_000;
const LAST_PAUSE_MS = 16_000;
// During an outage, events past this many get one try, so that a busy server's memory stays bounded.
const MOST_UNSENT = 10_000;

let unsent = 0;

export type Query = Record<string, string | string[] | undefined>;

export const warn = (problem: string) => console.warn(`stream-app: ${problem}`);

export const sleep = (ms: number) => new Promise((resume) => setTimeout(resume, ms));

/** Whether the service has spoken, so that asking again would change nothing. */
export const isFinal = (response: Response | null) => !!response && !/^5|408|429/.test(`${response.status}`);

export async function request({ url, key }: Service, path: string, query: Query, ms: number, init?: RequestInit) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries({ ...query, key })) {
    // An empty list is not the same as no list.
    if (values !== undefined) for (const value of values.length ? [values].flat() : [""]) search.append(name, value);
  }
  return fetch(`${url.replace(/\/$/, "")}/${path}?${search}`, { signal: AbortSignal.timeout(ms), ...init });
}

export const poolPath = (pool: string, route: string) => `pools/${encodeURIComponent(pool)}/${route}`;

export async function answerOf(response: Response) {
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.error ?? `the service answered ${response.status}`);
  return body;
}

/** One try. False if another may succeed. With `keepalive`, it is delivered even if the visitor leaves at once. */
export async function post(service: Service, body: string) {
  // By `sent_at`, the service corrects for a clock that is wrong.
  const [query, init] = [{ sent_at: `${Date.now()}` }, { method: "POST", keepalive: true, body }];
  const response = await request(service, "events", query, ANSWER_MS, init).catch(() => null);
  if (!isFinal(response)) {
    await response?.body?.cancel();
    return false;
  }
  const [rejection] = (await answerOf(response as Response)).rejections;
  if (rejection) throw new Error(`${rejection.reason}: ${rejection.detail}`);
  return true;
}

export async function send(service: Service, event: NativeEvent): Promise<boolean> {
  if (event.type === "preview") return false;
  unsent++;
  try {
    // With an id, it counts only once.
    const body = JSON.stringify({ id: newId(), time: Date.now(), ...event });
    for (let pause = FIRST_PAUSE_MS; !(await post(service, body)); pause *= 2) {
      if (pause > LAST_PAUSE_MS || unsent > MOST_UNSENT) throw new Error("the service cannot be reached");
      await sleep(pause);
    }
    return true;
  } catch (error) {
    warn(`an event was not logged. ${error}`);
    return false;
  } finally {
    unsent--;
  }
}
