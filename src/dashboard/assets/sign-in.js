import { send, token } from "./api.js";
import { field, h, messageOf } from "./dom.js";

/** Trades a ticket from `lattice open` for the token. @param {string} ticket */
export async function redeem(ticket) {
  token.set((await (await send("ui/sign-in", { method: "POST" }, ticket)).json()).token);
}

/** The address is left as it is, so that a shared link opens once its reader is signed in. */
export function signInPage(complaint = "") {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const error = h("p", { className: "error", role: "alert" }, complaint);
  const form = h(
    "form",
    "sign-in",
    h("img", { src: "assets/icon.svg", alt: "" }),
    h("h1", {}, "Sign in to Lattice"),
    h(
      "p",
      "muted",
      "Run ",
      h("code", {}, "lattice open"),
      " in the project folder, or paste the token.",
    ),
    field(
      "Token",
      input,
      h("small", {}, "The daemon's LATTICE_TOKEN, or the line in .lattice/token"),
    ),
    error,
    h("button", "primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const given = input.value.trim();
    send("ui/pulse", {}, given.replace(/[^ -~]/g, "?")).then(
      () => token.set(given),
      (refusal) => {
        error.textContent = refusal.status === 401 ? "That is not the token." : messageOf(refusal);
      },
    );
  };
  queueMicrotask(() => input.focus());
  return form;
}
