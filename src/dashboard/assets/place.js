// All that a link needs is in the fragment, which never holds the token.

import { query } from "./api.js";

export function here() {
  const [path = "", search] = location.hash.slice(2).split("?");
  return { path, parts: path.split("/"), fields: Object.fromEntries(new URLSearchParams(search)) };
}

/** @param {string} path @param {Parameters<typeof query>[0]} fields */
export const link = (path, fields = {}) => `#/${path}${query(fields)}`;

/** Writes a choice into the address, without loading the view again. @param {Parameters<typeof query>[0]} fields */
export function note(fields) {
  const now = here();
  history.replaceState(null, "", link(now.path, { ...now.fields, ...fields }));
}
