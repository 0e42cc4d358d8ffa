// A browser's cookies and storage. Any of them may be blocked or full, and then holds nothing.

import { warn } from "./service.ts";
import { cookie, readCookie } from "./visitors.ts";

export function attempt<T>(act: () => T) {
  try {
    return act();
  } catch {}
}

export const cookies = () => attempt(() => document.cookie) ?? "";

export const read = (name: string) => readCookie(cookies(), name);

/** The cookies that make a visitor known: its id, and its page in each pool. */
export const visitorCookies = (): string[] => cookies().match(/\bstream_app_(visitor|page_[^=;]+)(?==)/g) ?? [];

export const keysIn = (storage: object | undefined, prefix: string) =>
  Object.keys(storage ?? {}).filter((key) => key.startsWith(prefix));

/** An empty value deletes the cookie. Returns whether it took. */
export function write(name: string, value: string, domain?: string) {
  const takes = (within?: string) => {
    // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API is missing on plain HTTP, and is not synchronous.
    attempt(() => (document.cookie = cookie(name, value, within)));
    return (read(name) ?? "") === value;
  };
  if (takes(domain)) return true;
  // A browser silently drops a cookie for a domain that is not the site's, and every view would be a new visitor.
  const took = takes();
  if (took && value) warn(`${name} is kept for this host alone, as \`domain\` cannot be '${domain}' here`);
  return took;
}
